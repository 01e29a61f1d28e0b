// SPDX-License-Identifier: GPL-2.0
/*
 * Calls that the owner runs through their ordinary handlers, when a look at
 * their arguments shows that they will not wait.
 *
 * Another thread can swap a descriptor between the look and the call. That can
 * only make the owner wait, as it would have by trapping.
 */
#include <linux/fdtable.h>
#include <linux/file.h>
#include <linux/mount.h>
#include <linux/pipe_fs_i.h>
#include <net/sock.h>
#include <asm/unistd.h>

#include "cached.h"
#include "fault.h"
#include "guard.h"
#include "in_place.h"
#include "socket.h"

/* Growing a table that is shared waits for an RCU grace period. */
bool flexsc_fd_table_has_room(void)
{
	struct files_struct *files = current->files;
	struct fdtable *table;

	if (atomic_read(&files->count) == 1)
		return true;

	guard(rcu)();
	table = files_fdtable(files);
	return !test_bit(table->max_fds - 1, table->open_fds) ||
	       find_next_zero_bit(table->open_fds, table->max_fds,
				  READ_ONCE(files->next_fd)) < table->max_fds ||
	       table->max_fds >= rlimit(RLIMIT_NOFILE);
}

static bool flexsc_may_try_open(int flags)
{
	return !(flags & (O_ACCMODE | O_CREAT | O_TRUNC | __O_TMPFILE)) &&
	       flexsc_fd_table_has_room();
}

static bool flexsc_stats_quickly(struct file *file)
{
	return sock_from_file(file) || get_pipe_info(file, false) ||
	       flexsc_inode_is_quick(file_inode(file), false);
}

/* It may be the last reference, and then whatever that keeps alive goes too. */
static bool flexsc_closes_quickly(struct file *file)
{
	const struct inode *inode = file_inode(file);
	const struct socket *sock = sock_from_file(file);

	if (sock) {
		const struct sock *sk = sock->sk;

		/* A message in a queue can hold any file. */
		if (sk_is_stream_unix(sk))
			return skb_queue_empty_lockless(&sk->sk_receive_queue);
		return sk_is_tcp(sk) &&
		       !(sock_flag(sk, SOCK_LINGER) && READ_ONCE(sk->sk_lingertime));
	}
	return !file->f_op->flush && !(file->f_mode & (FMODE_WRITE | FMODE_NEED_UNMOUNT)) &&
	       flexsc_inode_is_quick(inode, true) && inode->i_nlink &&
	       !d_unlinked(file->f_path.dentry) &&
	       !(READ_ONCE(file->f_path.mnt->mnt_flags) & MNT_UMOUNT);
}

static __always_inline bool flexsc_fd_is(int fd, bool (*test)(struct file *))
{
	CLASS(fd_raw, f)(fd);

	return fd_file(f) && test(fd_file(f));
}

/* With AT_EMPTY_PATH there may be no path walk to ask about the inode. */
static bool flexsc_may_try_stat_at(int dir, int flags)
{
	return !(flags & AT_EMPTY_PATH) || dir < 0 || flexsc_fd_is(dir, flexsc_stats_quickly);
}

static bool flexsc_may_try_fcntl(int fd, unsigned int command)
{
	return command == F_GETFD || command == F_SETFD || command == F_GETFL ||
	       (command == F_SETFL && flexsc_fd_is(fd, flexsc_is_plain_socket));
}

static bool flexsc_may_try(const struct flexsc_call *call)
{
	const u64 *args = call->args;

	switch (call->nr) {
	case __NR_open:
		return flexsc_may_try_open(args[1]);
	case __NR_openat:
		return flexsc_may_try_open(args[2]);
	case __NR_stat:
	case __NR_lstat:
		return true;
	case __NR_fstat:
		return flexsc_fd_is(args[0], flexsc_stats_quickly);
	case __NR_newfstatat:
		return flexsc_may_try_stat_at(args[0], args[3]);
	case __NR_statx:
		return flexsc_may_try_stat_at(args[0], args[2]);
	case __NR_close:
		return flexsc_fd_is(args[0], flexsc_closes_quickly);
	case __NR_fcntl:
		return flexsc_may_try_fcntl(args[0], args[1]);
	case __NR_epoll_ctl:
		return flexsc_fd_is(args[2], flexsc_is_plain_socket);
	case __NR_getsockname:
	case __NR_getpeername:
	case __NR_getsockopt:
	case __NR_setsockopt:
	case __NR_shutdown:
		return flexsc_fd_is(args[0], flexsc_is_plain_socket);
	}
	return false;
}

/* Of a call that in general may wait for another. */
bool flexsc_waits_only_for_disk(const struct flexsc_call *call)
{
	switch (call->nr) {
	case __NR_open:
		return call->args[1] & O_NONBLOCK;
	case __NR_openat:
		return call->args[2] & O_NONBLOCK;
	case __NR_read:
	case __NR_write:
	case __NR_readv:
	case __NR_writev:
	case __NR_pread64:
	case __NR_pwrite64:
	case __NR_preadv:
	case __NR_pwritev:
	case __NR_preadv2:
	case __NR_pwritev2:
		return !call->file && flexsc_fd_is(call->args[0], flexsc_file_is_listed);
	}
	return false;
}

static enum flexsc_step flexsc_try_pread(struct flexsc_call *call)
{
	CLASS(fd, f)(call->args[0]);

	return fd_file(f) ? flexsc_read_cached(call, fd_file(f)) : FLEXSC_STEP_THREAD;
}

/* For the owner, and for a call that is tried but never parks. */
enum flexsc_step flexsc_try_in_place(struct flexsc_call *call)
{
	struct pt_regs regs __uninitialized;

	if (call->nr == __NR_pread64 || call->nr == __NR_preadv)
		return flexsc_try_pread(call);
	if (!flexsc_may_try(call))
		return FLEXSC_STEP_THREAD;

	/* Reading SO_ERROR clears it, so that call cannot be made again. */
	if (call->nr != __NR_getsockopt)
		flexsc_begin_try();
	call->result = flexsc_call_handler(&regs, call, call->nr);
	if (!flexsc_end_try() && call->result == -EFAULT)
		return FLEXSC_STEP_THREAD;

	if (unlikely(call->result == -EAGAIN || call->result == -ERESTARTSYS))
		return FLEXSC_STEP_THREAD;
	return FLEXSC_STEP_COMPLETE;
}
