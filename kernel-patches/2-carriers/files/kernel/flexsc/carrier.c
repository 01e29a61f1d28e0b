// SPDX-License-Identifier: GPL-2.0
/*
 * Carriers: owners that run many user-level threads, all of which stop while the
 * carrier waits.
 */
#include <linux/file.h>
#include <linux/magic.h>
#include <linux/major.h>
#include <linux/mm.h>
#include <linux/sched/signal.h>

#include "carrier.h"
#include "context.h"
#include "opdef.h"

/* The C library keeps the first two real-time signals for its threads. */
#define FLEXSC_LIBRARY_SIGNALS	(sigmask(SIGRTMIN) | sigmask(SIGRTMIN + 1))

/*
 * A carrier blocks signals while its scheduler runs, for a moment and very often.
 * A pending signal stays with it meanwhile, and does not move to another thread.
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
 * A program may signal every task that it finds in /proc, and wait for as many
 * handlers to run. A syscall thread or a carrier runs none, so a signal that is
 * sent to one goes to the process.
 */
bool flexsc_passes_signal_on(struct task_struct *task, int sig)
{
	if (task == current || !valid_signal(sig) || sig_kernel_only(sig))
		return false;
	if (READ_ONCE(task->flexsc_worker))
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
 * Files such as a cgroup's, a terminal or a signalfd act on the thread that uses
 * them. A carrier's call on one is sent back, for the thread that it stands for.
 */
bool flexsc_needs_own_thread(const struct flexsc_call *call)
{
	if (!call->ctx->is_carrier || !flexsc_op(call)->file_io || call->file)
		return false;

	CLASS(fd, f)(call->args[0]);

	return fd_file(f) && !flexsc_is_impersonal(fd_file(f));
}
