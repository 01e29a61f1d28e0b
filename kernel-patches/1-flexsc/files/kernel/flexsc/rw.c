// SPDX-License-Identifier: GPL-2.0
/*
 * read() and its relatives. A read of a file has a fast path if all that it asks
 * for is in the page cache. On a socket, these calls are served by net.c.
 */
#include <linux/file.h>
#include <linux/major.h>
#include <linux/sched/signal.h>
#include <linux/sched/xacct.h>
#include <linux/tty.h>
#include <linux/uio.h>
#include <asm/unistd.h>

#include "cached.h"
#include "fault.h"
#include "ops.h"

static bool flexsc_reads_a_vector(const struct flexsc_call *call)
{
	return call->nr == __NR_readv || call->nr == __NR_preadv;
}

static ssize_t flexsc_vfs_read(struct flexsc_call *call, struct iov_iter *to, loff_t *pos)
{
	ssize_t result;

	if (!flexsc_reads_a_vector(call))
		return vfs_read(call->file, flexsc_pointer(call, 1), call->args[2], pos);

	result = vfs_iter_read(call->file, to, pos, 0);
	if (result > 0)
		add_rchar(current, result);
	inc_syscr(current);
	return result;
}

/*
 * Takes references to the folios of the range, so that they cannot be reclaimed,
 * and then reads it. Returns false if any of it is not cached, or the read would
 * wait.
 */
static bool flexsc_read_held(struct flexsc_call *call, struct iov_iter *to, loff_t *pos)
{
	struct flexsc_pieces pieces __uninitialized;
	bool whole;

	flexsc_pieces_init(&pieces);
	whole = *pos >= 0 &&
		flexsc_gather_cached(call->file, *pos, iov_iter_count(to), &pieces) == pieces.bytes;
	if (whole) {
		/*
		 * On XFS the read fails with -EAGAIN if a writer has the inode's
		 * lock, since that writer may be waiting for the disk.
		 */
		flexsc_begin_try();
		call->result = flexsc_vfs_read(call, to, pos);
		whole = flexsc_end_try() && call->result != -EAGAIN;
	}
	flexsc_pieces_put(&pieces);
	return whole;
}

static bool flexsc_read_at_position(struct flexsc_call *call, struct iov_iter *to)
{
	struct file *file = call->file;
	loff_t pos = call->args[3];
	bool done;

	if (call->nr == __NR_pread64 || call->nr == __NR_preadv)
		return flexsc_read_held(call, to, &pos);

	/* The thread that holds this lock may be waiting for the disk. */
	if (!mutex_trylock(&file->f_pos_lock))
		return false;
	pos = file->f_pos;
	done = flexsc_read_held(call, to, &pos);
	if (done && call->result >= 0)
		file->f_pos = pos;
	mutex_unlock(&file->f_pos_lock);
	return done;
}

/* Returns false, with the position unchanged, unless it could read everything. */
static noinline bool flexsc_read_cached(struct flexsc_call *call)
{
	struct iovec fast[UIO_FASTIOV] __uninitialized, *allocated = NULL;
	void __user *data = flexsc_pointer(call, 1);
	struct iov_iter to;
	long imported;
	bool done;

	if (flexsc_reads_a_vector(call)) {
		allocated = fast;
		imported = import_iovec(ITER_DEST, data, call->args[2], UIO_FASTIOV,
					&allocated, &to);
	} else {
		imported = import_ubuf(ITER_DEST, data, call->args[2], &to);
	}
	done = imported >= 0 && flexsc_read_at_position(call, &to);
	kfree(allocated);
	return done;
}

bool flexsc_read_eligible(struct flexsc_call *call, struct file *file)
{
	const fmode_t needed = FMODE_READ | FMODE_PREAD;

	if (call->file_type != FLEXSC_FILE_CACHED)
		return flexsc_recv_eligible(call, file);
	return (file->f_mode & needed) == needed;
}

enum flexsc_step flexsc_read_try(struct flexsc_call *call, bool may_pause)
{
	if (call->file_type != FLEXSC_FILE_CACHED)
		return flexsc_recv_try(call, may_pause);
	return flexsc_read_cached(call) ? FLEXSC_STEP_COMPLETE : FLEXSC_STEP_THREAD;
}

/*
 * Returns the total length of an iovec array, or SIZE_MAX after a fault. The
 * call has read the array already, so a fault means that it has since been
 * unmapped.
 */
size_t flexsc_iovec_bytes(const struct iovec __user *iov, size_t count)
{
	size_t total = 0, bytes;

	for (size_t i = 0; i < min_t(size_t, count, UIO_MAXIOV); i++) {
		if (get_user(bytes, &iov[i].iov_len))
			return SIZE_MAX;
		total += bytes;
	}
	return total;
}

size_t flexsc_buffer_length(const struct flexsc_call *call)
{
	return call->args[2];
}

size_t flexsc_vector_length(const struct flexsc_call *call)
{
	return flexsc_iovec_bytes(flexsc_pointer(call, 1), call->args[2]);
}

size_t flexsc_splice_length(const struct flexsc_call *call)
{
	return call->args[4];
}

static bool flexsc_is_background_terminal(const struct file *file)
{
	const struct inode *inode = file_inode(file);
	struct tty_struct *tty = S_ISCHR(inode->i_mode) ? get_current_tty() : NULL;
	bool background = false;

	if (!tty)
		return false;
	if (inode->i_rdev == tty_devnum(tty) || inode->i_rdev == MKDEV(TTYAUX_MAJOR, 0)) {
		struct pid *foreground = tty_get_pgrp(tty);

		background = foreground && foreground != task_pgrp(current);
		put_pid(foreground);
	}
	tty_kref_put(tty);
	return background;
}

/*
 * A terminal stops a background job that uses it, unless the calling thread
 * blocks SIGTTIN or SIGTTOU. A syscall thread blocks both, so the owner has to
 * make such a call by trapping.
 */
bool flexsc_needs_job_control(const struct flexsc_call *call)
{
	if (likely(!READ_ONCE(current->signal->tty)) || !flexsc_op(call)->file_io || call->file)
		return false;

	CLASS(fd, f)(call->args[0]);

	return fd_file(f) && flexsc_is_background_terminal(fd_file(f));
}
