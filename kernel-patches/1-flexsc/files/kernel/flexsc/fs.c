// SPDX-License-Identifier: GPL-2.0
/*
 * open(), stat(), close() and fcntl(). Their fast path is Linux's own handler, in
 * the cases where a look at the arguments shows that it will not wait.
 */
#include <linux/fdtable.h>
#include <linux/flexsc.h>
#include <linux/mount.h>
#include <net/sock.h>

#include "cached.h"
#include "ops.h"

/*
 * Returns true if a descriptor can be allocated without waiting. Growing a file
 * table that is shared waits for an RCU grace period.
 */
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

/* The path walk checks the rest, in flexsc_inode_is_quick(). */
bool flexsc_open_eligible(struct flexsc_call *call, struct file *unused)
{
	return flexsc_fd_table_has_room();
}

/* With AT_EMPTY_PATH there may be no path walk to check the inode. */
bool flexsc_stat_at_eligible(struct flexsc_call *call, struct file *unused)
{
	int dir = call->args[0];

	return !(flexsc_flags(call) & AT_EMPTY_PATH) || dir < 0 ||
	       flexsc_fd_is(dir, FLEXSC_FILE_STAT);
}

/*
 * The close may drop the last reference to @file, and so release whatever the
 * file keeps alive. It is tried only if none of that can wait.
 */
bool flexsc_close_eligible(struct flexsc_call *call, struct file *file)
{
	const struct inode *inode = file_inode(file);

	if (call->file_type & FLEXSC_FILE_SOCKET) {
		const struct sock *sk = flexsc_socket_of(file)->sk;

		/* A queued message can hold any file, through SCM_RIGHTS. */
		if (call->file_type == FLEXSC_FILE_UNIX)
			return skb_queue_empty_lockless(&sk->sk_receive_queue);
		return !(sock_flag(sk, SOCK_LINGER) && READ_ONCE(sk->sk_lingertime));
	}
	return !(file->f_mode & (FMODE_WRITE | FMODE_NEED_UNMOUNT)) &&
	       flexsc_file_closes_at_once(file) && inode->i_nlink &&
	       !d_unlinked(file->f_path.dentry) &&
	       !(READ_ONCE(file->f_path.mnt->mnt_flags) & MNT_UMOUNT);
}

bool flexsc_fcntl_eligible(struct flexsc_call *call, struct file *file)
{
	unsigned int command = call->args[1];

	return command == F_GETFD || command == F_SETFD || command == F_GETFL ||
	       (command == F_SETFL && (call->file_type & FLEXSC_FILE_SOCKET));
}
