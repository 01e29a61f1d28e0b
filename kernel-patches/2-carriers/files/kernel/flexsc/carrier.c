// SPDX-License-Identifier: GPL-2.0
/*
 * Carriers: owners that run many user-level threads, all of which stop while the
 * carrier waits.
 */
#include <linux/fdtable.h>
#include <linux/file.h>
#include <linux/magic.h>
#include <linux/major.h>
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <net/sock.h>
#include <asm/unistd.h>

#include "carrier.h"
#include "context.h"
#include "opdef.h"

/* The C library keeps the first two real-time signals for its threads. */
#define FLEXSC_LIBRARY_SIGNALS	(sigmask(SIGRTMIN) | sigmask(SIGRTMIN + 1))

/*
 * Returns true if @task is the current thread and a carrier. A carrier blocks
 * signals briefly and very often, while its scheduler runs. So
 * __set_task_blocked() leaves a pending signal with it, and does not retarget that
 * to another thread.
 */
bool flexsc_is_carrier(const struct task_struct *task)
{
	return task == current && task->flexsc && task->flexsc->is_carrier;
}

/*
 * Reports a user-mode fault that would wait for the disk as SIGSYS, so that the
 * scheduler can run another thread. Returns false if the fault has to wait.
 */
bool flexsc_signal_fault(const struct vm_fault *vmf)
{
	kernel_siginfo_t info;

	if (!(vmf->flags & FAULT_FLAG_USER) || sigismember(&current->blocked, SIGSYS))
		return false;

	clear_siginfo(&info);
	info.si_signo = SIGSYS;
	info.si_code = SI_KERNEL;
	info.si_addr = (void __user *)vmf->address;
	send_sig_info(SIGSYS, &info, current);
	/* Nothing is pending if the program ignores the signal. */
	return signal_pending(current);
}

/*
 * This cannot test task->flexsc_worker, because a syscall thread can be signalled
 * before it first runs and sets that. Of the other user workers, io_uring's have
 * PF_IO_WORKER, and vhost's have no file table.
 */
static bool flexsc_is_syscall_thread(const struct task_struct *task)
{
	unsigned int kind = READ_ONCE(task->flags) & (PF_USER_WORKER | PF_IO_WORKER);

	return kind == PF_USER_WORKER && READ_ONCE(task->files);
}

/*
 * Returns true if @sig, which was sent to @task alone, should go to its process
 * instead. A program may signal every task that it finds in /proc, and wait for as
 * many handlers to run. A syscall thread or a carrier would run none of its own.
 */
bool flexsc_passes_signal_on(struct task_struct *task, int sig)
{
	if (task == current || !valid_signal(sig) || sig_kernel_only(sig))
		return false;
	if (flexsc_is_syscall_thread(task))
		return true;

	guard(task_lock)(task);
	return task->flexsc && task->flexsc->is_carrier && !(sigmask(sig) & FLEXSC_LIBRARY_SIGNALS);
}

/* Whether it makes no difference which thread reads or writes @file. */
static bool flexsc_is_impersonal(struct file *file)
{
	const struct inode *inode = file_inode(file);
	const struct super_block *sb = inode->i_sb;

	if (S_ISREG(inode->i_mode))
		return (sb->s_type->fs_flags & FS_REQUIRES_DEV) || sb->s_magic == TMPFS_MAGIC ||
		       sb->s_magic == OVERLAYFS_SUPER_MAGIC || sb->s_magic == NFS_SUPER_MAGIC;
	if (S_ISCHR(inode->i_mode))
		return imajor(inode) == MEM_MAJOR;
	return S_ISSOCK(inode->i_mode) || S_ISFIFO(inode->i_mode) ||
	       flexsc_file_type(file) == FLEXSC_FILE_EVENTFD;
}

/*
 * Returns true if the call's wait has a low-water mark, a timeout or MSG_WAITALL.
 * Such a wait can be interrupted, but cannot be resumed with only the bytes or the
 * time that remained.
 */
static bool flexsc_wait_has_state(const struct flexsc_call *call, struct file *file)
{
	const struct socket *sock = sock_from_file(file);

	return sock && (READ_ONCE(sock->sk->sk_rcvlowat) != 1 ||
			READ_ONCE(sock->sk->sk_rcvtimeo) != MAX_SCHEDULE_TIMEOUT ||
			(flexsc_flags(call) & MSG_WAITALL));
}

static bool flexsc_waits_for_input(u32 nr)
{
	return nr == __NR_read || nr == __NR_readv || nr == __NR_recvfrom || nr == __NR_recvmsg ||
	       nr == __NR_accept || nr == __NR_accept4 || nr == __NR_epoll_wait ||
	       nr == __NR_epoll_pwait;
}

/*
 * Returns true if a carrier's call, which is about to run on a syscall thread,
 * must instead be sent back for the thread that made it to trap. That is so for a
 * file that acts on the thread that uses it, such as a cgroup file, a terminal or
 * a signalfd. It is also so for a wait for input that could not be cancelled and
 * made again, which would keep the carrier from ending.
 *
 * Also sets call->only_waits and call->source, for flexsc_call_is_idle().
 */
bool flexsc_needs_own_thread(struct flexsc_call *call)
{
	bool input = flexsc_waits_for_input(call->nr);
	u32 nr = call->nr;

	if (!call->ctx->is_carrier || call->file)
		return false;
	call->source = NULL;
	call->only_waits = nr == __NR_poll || nr == __NR_ppoll || nr == __NR_select ||
			   nr == __NR_pselect6;
	if (!input && !flexsc_op(call)->file_io)
		return false;

	CLASS(fd, f)(call->args[0]);

	if (!fd_file(f))
		return false;
	if (flexsc_op(call)->file_io && !flexsc_is_impersonal(fd_file(f)))
		return true;
	/* A read of a file or a device that sleeps may have copied some of its data. */
	call->only_waits = input && !S_ISCHR(file_inode(fd_file(f))->i_mode) &&
			   !S_ISREG(file_inode(fd_file(f))->i_mode);
	call->source = fd_file(f);
	return input && flexsc_wait_has_state(call, fd_file(f));
}

/*
 * Returns true if the call is waiting, has had no effect, and would find the same
 * file if it were made again. The file pointer is only compared, and the call
 * holds a reference to the file.
 */
bool flexsc_call_is_idle(const struct flexsc_call *call)
{
	const struct file *file;

	lockdep_assert_held(&call->ctx->lock);
	if (call->first || call->nr == __NR_connect)
		return false;
	if (call->state == FLEXSC_CALL_PARKED && !call->sent)
		file = call->nr == __NR_poll ? NULL : call->file;
	else if (call->blocked && call->only_waits)
		file = call->source;
	else
		return false;

	guard(rcu)();
	return !file || files_lookup_fd_raw(current->files, call->args[0]) == file;
}
