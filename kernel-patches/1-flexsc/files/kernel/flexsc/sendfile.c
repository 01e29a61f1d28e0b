// SPDX-License-Identifier: GPL-2.0
/*
 * sendfile() from a regular file to a stream socket, without the internal pipe.
 * Cached pages go straight to the socket. A worker reads any other data into
 * newly allocated pages.
 *
 * A send that is linked to such a sendfile(), the "header", goes out with the
 * file's data as one message.
 */
#include <linux/file.h>
#include <linux/fsnotify.h>
#include <linux/sched/xacct.h>
#include <linux/security.h>
#include <net/sock.h>
#include <asm/unistd.h>

#include "cached.h"
#include "fuse.h"
#include "ops.h"

/* A longer header is worth a send of its own. */
#define FLEXSC_MAX_HEADER	2048

static loff_t __user *flexsc_offset(const struct flexsc_call *call)
{
	return flexsc_pointer(call, 2);
}

static int flexsc_get_position(const struct flexsc_call *call, const struct file *in,
			       loff_t *pos)
{
	if (flexsc_offset(call))
		return get_user(*pos, flexsc_offset(call));
	*pos = in->f_pos;
	return 0;
}

static size_t flexsc_bytes_left(const struct flexsc_call *call, size_t sent)
{
	return min_t(size_t, call->args[3], MAX_RW_COUNT) - sent;
}

/*
 * Returns true if Linux's sendfile() would start to send from @in. If not, the
 * call is left to Linux's handler, which reports the error. The offset is written
 * back now, unchanged, so that a fault on it comes before any data is sent.
 */
static bool flexsc_source_is_valid(const struct flexsc_call *call, struct file *in,
				   struct file *out, loff_t *pos)
{
	const fmode_t needed = FMODE_READ | FMODE_PREAD | FMODE_LSEEK;
	size_t bytes = flexsc_bytes_left(call, 0);
	loff_t end;

	if ((in->f_mode & needed) != needed || flexsc_get_position(call, in, pos) ||
	    (flexsc_offset(call) && put_user(*pos, flexsc_offset(call))))
		return false;
	return *pos >= 0 && !check_add_overflow(*pos, call->args[3], &end) &&
	       *pos + bytes <= file_inode(in)->i_sb->s_maxbytes &&
	       !rw_verify_area(WRITE, out, NULL, bytes);
}

static bool flexsc_may_send_cached(const struct flexsc_call *call, struct file *in,
				   struct file *out, loff_t *pos)
{
	return flexsc_source_is_valid(call, in, out, pos) &&
	       !flexsc_verify_read(in, pos, call->args[3]);
}

static void flexsc_note_sent(struct flexsc_call *call, struct file *in,
			     struct file *out, loff_t pos, size_t sent)
{
	call->sent += sent;
	call->spurious_wakeups = 0;
	if (flexsc_offset(call))
		put_user(pos + sent, flexsc_offset(call));
	else
		in->f_pos = pos + sent;
	add_rchar(current, sent);
	add_wchar(current, sent);
	fsnotify_access(in);
	fsnotify_modify(out);
}

/*
 * Returns true if the fast path should serve @in by copying its data. That is
 * done only for FLEXSC_ENTRY_DONT_WAIT, which Linux's handler cannot honour.
 */
static bool flexsc_may_copy(const struct flexsc_call *call, const struct file *in)
{
	return (call->flags & FLEXSC_ENTRY_DONT_WAIT) && S_ISREG(file_inode(in)->i_mode) &&
	       in->f_op->splice_read && in->f_op->read_iter;
}

bool flexsc_sendfile_eligible(struct flexsc_call *call, struct file *out)
{
	struct file *in = flexsc_send_eligible(call, out) ? fget(call->args[1]) : NULL;
	loff_t pos;

	if (!in)
		return false;

	/*
	 * Read permission is checked here only for a cached file. On any other
	 * file the check can wait for fanotify, so it is left to each
	 * vfs_iter_read().
	 */
	if (flexsc_file_is_cached(in) ? flexsc_may_send_cached(call, in, out, &pos) :
	    flexsc_may_copy(call, in) && flexsc_source_is_valid(call, in, out, &pos)) {
		call->source = in;
		return true;
	}
	fput(in);
	return false;
}

void flexsc_sendfile_cleanup(struct flexsc_call *call)
{
	fput(call->source);
}

size_t flexsc_sendfile_length(const struct flexsc_call *call)
{
	return call->args[3];
}

/*
 * Reads from @in into new pages. Returns the number of bytes read, or an error.
 * The caller puts the pieces in either case.
 */
static ssize_t flexsc_read_pieces(struct file *in, loff_t pos, size_t bytes,
				  struct flexsc_pieces *pieces)
{
	struct iov_iter to;
	ssize_t got;

	while (pieces->bytes < bytes && pieces->count < FLEXSC_MAX_PIECES - 1) {
		struct page *page = alloc_page(GFP_USER);

		if (!page)
			break;
		flexsc_pieces_add(pieces, page, min(bytes - pieces->bytes, PAGE_SIZE), 0);
	}
	if (bytes && !pieces->count)
		return -ENOMEM;

	iov_iter_bvec(&to, ITER_DEST, pieces->vec, pieces->count, pieces->bytes);
	got = vfs_iter_read(in, &to, &pos, 0);
	pieces->bytes = max_t(ssize_t, got, 0);
	return got;
}

static void flexsc_message_of(struct msghdr *msg, struct flexsc_pieces *pieces,
			      unsigned int flags)
{
	*msg = (struct msghdr) { .msg_flags = flags | MSG_SPLICE_PAGES | MSG_NOSIGNAL };
	iov_iter_bvec(&msg->msg_iter, ITER_SOURCE, pieces->vec, pieces->count,
		      pieces->bytes);
}

/* No socket returns this error, so it can stand for a miss in the page cache. */
#define FLEXSC_NOT_CACHED	(-EIOCBQUEUED)

/*
 * Sends as much of the file as one struct flexsc_pieces holds. Returns the number
 * of bytes sent, 0 if nothing is left, or an error.
 */
static long flexsc_send_part(struct flexsc_call *call, bool may_pause,
			     unsigned int flags, bool *finished)
{
	size_t left = flexsc_bytes_left(call, call->sent);
	struct flexsc_pieces pieces __uninitialized;
	struct file *in = call->source;
	struct msghdr msg __uninitialized;
	long result = -EAGAIN, available;
	loff_t pos;

	if (flexsc_get_position(call, in, &pos))
		return -EFAULT;

	flexsc_pieces_init(&pieces);
	if (pos >= 0 && flexsc_file_is_cached(in))
		result = flexsc_gather_cached(in, pos, left, &pieces);
	available = result;
	if (result == -EAGAIN) {
		flexsc_pieces_put(&pieces);
		if (!may_pause)
			return FLEXSC_NOT_CACHED;
		flexsc_pieces_init(&pieces);
		result = flexsc_read_pieces(in, pos, left, &pieces);
		available = left;
	} else if (pieces.bytes < available) {
		flags |= MSG_MORE;
	}

	if (result > 0) {
		bool ends = pieces.bytes == call->args[3] - call->sent &&
			    flexsc_holds_for_fin(call, call, flags);

		flexsc_message_of(&msg, &pieces, flags | (ends ? MSG_MORE : 0));
		result = sock_sendmsg(flexsc_socket_of(call->file), &msg);
		if (ends)
			flexsc_send_fin(call, call, result == pieces.bytes);
	}
	flexsc_pieces_put(&pieces);
	if (result > 0)
		flexsc_note_sent(call, in, call->file, pos, result);
	*finished = result == available;
	return result;
}

static long flexsc_send_parts(struct flexsc_call *call, bool may_pause,
			      unsigned int flags)
{
	long result = flexsc_error_while_parked(call);
	bool finished = false;

	if (result)
		return result;
	do {
		result = flexsc_send_part(call, may_pause, flags, &finished);
		cond_resched();
	} while (result > 0 && !finished && !fatal_signal_pending(current));

	if (result == -EPIPE && !call->sent)
		call->outcome |= FLEXSC_OUTCOME_SIGPIPE;
	return result;
}

enum flexsc_step flexsc_sendfile_try(struct flexsc_call *call, bool may_pause)
{
	call->result = flexsc_send_parts(call, may_pause, MSG_DONTWAIT);
	if (call->result == FLEXSC_NOT_CACHED)
		return FLEXSC_STEP_PAUSE;
	return flexsc_park_if_blocking(call, EPOLLOUT);
}

long flexsc_sendfile_finish(struct flexsc_call *call)
{
	return flexsc_send_parts(call, true, 0);
}

/* Whether the sendfile() that follows @call would start, on the same socket. */
static bool flexsc_next_may_start(const struct flexsc_call *call)
{
	return flexsc_may_fuse(call, call) && flexsc_send_eligible(call->then, call->file) &&
	       !READ_ONCE(flexsc_socket_of(call->file)->sk->sk_tsflags);
}

/* Copies the header into the page that TCP itself would have copied it to. */
static bool flexsc_add_header(struct flexsc_pieces *pieces, struct msghdr *header)
{
	struct page_frag *frag = &current->task_frag;
	size_t bytes = msg_data_left(header);

	if (!skb_page_frag_refill(bytes, frag, GFP_KERNEL) ||
	    !copy_from_iter_full(page_address(frag->page) + frag->offset, bytes,
				 &header->msg_iter))
		return false;
	iov_iter_revert(&header->msg_iter, bytes);

	get_page(frag->page);
	flexsc_pieces_add(pieces, frag->page, bytes, frag->offset);
	frag->offset += bytes;
	return true;
}

/*
 * Credits the sendfile() @next with the @sent bytes that went out with the
 * header. If that was all, @next is finished. Otherwise it goes on as if it had
 * made a first try of its own.
 */
static void flexsc_credit_sendfile(struct flexsc_call *next, struct file *in, struct file *out,
				   loff_t pos, size_t sent, size_t available)
{
	flexsc_begin_fused(next);
	next->sent = 0;
	flexsc_note_sent(next, in, out, pos, sent);

	if (sent < available) {
		next->file = get_file(out);
		next->source = get_file(in);
		next->route = FLEXSC_ROUTE_TRY;
		return;
	}
	flexsc_finish_fused(next, sent,
			    sent < next->args[3] && !(next->flags & FLEXSC_ENTRY_FORWARD));
}

static bool flexsc_fuse_with(struct flexsc_call *call, struct msghdr *header,
			     struct file *in, struct flexsc_pieces *pieces, long *sent)
{
	struct socket *sock = flexsc_socket_of(call->file);
	long bytes = msg_data_left(header), available, body;
	struct flexsc_call *next = call->then;
	struct msghdr msg __uninitialized;
	loff_t pos;
	bool ends;

	if (!flexsc_may_send_cached(next, in, call->file, &pos) ||
	    !flexsc_add_header(pieces, header))
		return false;
	available = flexsc_gather_cached(in, pos, flexsc_bytes_left(next, 0), pieces);
	if (available <= 0)
		return false;

	body = pieces->bytes - bytes;
	ends = body == next->args[3] && flexsc_holds_for_fin(call, next, MSG_DONTWAIT);
	flexsc_message_of(&msg, pieces, MSG_DONTWAIT | (ends || body < available ? MSG_MORE : 0));
	if (security_socket_sendmsg(sock, header, bytes) ||
	    security_socket_sendmsg(sock, &msg, body))
		return false;

	*sent = READ_ONCE(sock->ops)->sendmsg(sock, &msg, pieces->bytes);
	if (*sent > bytes)
		flexsc_credit_sendfile(next, in, call->file, pos, *sent - bytes, available);
	if (ends)
		flexsc_send_fin(call, next, *sent == pieces->bytes);
	*sent = min(*sent, bytes);
	return true;
}

/*
 * Sends @header, none of which has been sent yet, together with the data of the
 * sendfile() that follows @call. *@sent gets the result for @header alone.
 * Returns false, having sent nothing, if the two cannot be fused, as when either
 * might fail a check of its own.
 */
bool flexsc_fuse(struct flexsc_call *call, struct msghdr *header, long *sent)
{
	CLASS(fd, in)(call->then->args[1]);
	struct flexsc_pieces pieces __uninitialized;
	size_t bytes = msg_data_left(header);
	bool fused;

	if (!bytes || bytes > FLEXSC_MAX_HEADER || header->msg_namelen || !fd_file(in) ||
	    !flexsc_file_is_cached(fd_file(in)) || !flexsc_next_may_start(call))
		return false;

	flexsc_pieces_init(&pieces);
	fused = flexsc_fuse_with(call, header, fd_file(in), &pieces, sent);
	flexsc_pieces_put(&pieces);
	return fused;
}
