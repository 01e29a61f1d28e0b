// SPDX-License-Identifier: GPL-2.0
/*
 * Receiving, sending, accepting and connecting. Each call is tried without blocking,
 * and parks if the trapping call would have blocked. That is correct only if a failed
 * try leaves the socket as an interrupted call would. So each call's eligible()
 * function admits only the socket states in which that holds.
 */
#include <linux/file.h>
#include <linux/fsnotify.h>
#include <linux/sched/xacct.h>
#include <linux/security.h>
#include <linux/uio.h>
#include <net/inet_common.h>
#include <net/tcp.h>
#include <net/udp.h>
#include <asm/unistd.h>

#include "fault.h"
#include "fuse.h"
#include "ops.h"
#include "park.h"
#include "stats.h"

/*
 * The TCP states in which a send is tried. A socket that is still connecting is left
 * out, because a send on it can start or finish the handshake.
 */
#define FLEXSC_TCP_SEND_STATES	(TCPF_ESTABLISHED | TCPF_CLOSE_WAIT | TCPF_FIN_WAIT1 | \
				 TCPF_FIN_WAIT2 | TCPF_CLOSING | TCPF_LAST_ACK | TCPF_CLOSE)

/*
 * An ordinary call decides only once whether it may block, so the callers keep this
 * answer in call->may_block for the later tries.
 */
static bool flexsc_may_block(const struct flexsc_call *call, const struct file *file)
{
	return !(file->f_flags & O_NONBLOCK) && !(flexsc_flags(call) & MSG_DONTWAIT) &&
	       !(call->flags & FLEXSC_ENTRY_DONT_WAIT);
}

enum flexsc_step flexsc_park_if_blocking(struct flexsc_call *call, __poll_t events)
{
	if (call->result != -EAGAIN || !call->may_block)
		return FLEXSC_STEP_COMPLETE;
	call->has_waited = true;
	return flexsc_await(call, events);
}

static bool flexsc_has_no_control_data(const struct flexsc_call *call)
{
	struct user_msghdr __user *header = flexsc_pointer(call, 1);
	__kernel_size_t length;

	return !get_user(length, &header->msg_controllen) && !length;
}

bool flexsc_recv_eligible(struct flexsc_call *call, struct file *file)
{
	const struct sock *sk = flexsc_socket_of(file)->sk;

	call->may_block = flexsc_may_block(call, file);
	return READ_ONCE(sk->sk_rcvtimeo) == MAX_SCHEDULE_TIMEOUT &&
	       READ_ONCE(sk->sk_rcvlowat) == 1;
}

bool flexsc_recvmsg_eligible(struct flexsc_call *call, struct file *file)
{
	return flexsc_has_no_control_data(call) && flexsc_recv_eligible(call, file);
}

bool flexsc_accept_eligible(struct flexsc_call *call, struct file *file)
{
	return READ_ONCE(flexsc_socket_of(file)->sk->sk_state) == TCP_LISTEN &&
	       flexsc_recv_eligible(call, file);
}

bool flexsc_send_eligible(struct flexsc_call *call, struct file *file)
{
	const struct sock *sk = flexsc_socket_of(file)->sk;

	call->may_block = flexsc_may_block(call, file);
	if (call->file_type == FLEXSC_FILE_TCP &&
	    !(BIT(READ_ONCE(sk->sk_state)) & FLEXSC_TCP_SEND_STATES))
		return false;
	/*
	 * Each try is a separate send, which would restart a timeout and get its own
	 * timestamp.
	 */
	return !call->may_block ||
	       (READ_ONCE(sk->sk_sndtimeo) == MAX_SCHEDULE_TIMEOUT && !READ_ONCE(sk->sk_tsflags));
}

bool flexsc_sendmsg_eligible(struct flexsc_call *call, struct file *file)
{
	return flexsc_has_no_control_data(call) && flexsc_send_eligible(call, file);
}

/* The imported arguments of read(), readv(), recvfrom(), recvmsg() or a send like them. */
struct flexsc_message {
	struct msghdr		header;
	struct sockaddr __user	*user_address;
	struct iovec		*allocated;
	struct sockaddr_storage	address;
	struct iovec		iov[UIO_FASTIOV];
};

static long flexsc_import_iovec(struct flexsc_message *msg, int direction,
				const void __user *iov, unsigned int count)
{
	msg->allocated = msg->iov;
	return import_iovec(direction, iov, count, UIO_FASTIOV, &msg->allocated,
			    &msg->header.msg_iter);
}

static long flexsc_import_msghdr(struct flexsc_message *msg, int direction,
				 const void __user *from)
{
	struct user_msghdr header;
	int error;

	if (copy_from_user(&header, from, sizeof(header)))
		return -EFAULT;
	/* flexsc_has_no_control_data() saw zero here. Ignore any later change by user space. */
	header.msg_controllen = 0;

	msg->header.msg_name = &msg->address;
	error = __copy_msghdr(&msg->header, &header,
			      direction == ITER_DEST ? &msg->user_address : NULL);
	if (error)
		return error;
	return flexsc_import_iovec(msg, direction, header.msg_iov, header.msg_iovlen);
}

static bool flexsc_is_file_call(const struct flexsc_call *call)
{
	return call->nr == __NR_read || call->nr == __NR_readv ||
	       call->nr == __NR_write || call->nr == __NR_writev;
}

/* The message is imported afresh for each try, to keep a parked call small. */
static long flexsc_import(struct flexsc_call *call, struct flexsc_message *msg,
			  int direction)
{
	void __user *data = flexsc_pointer(call, 1);
	long error;

	memset(&msg->header, 0, sizeof(msg->header));
	msg->allocated = NULL;

	switch (call->nr) {
	case __NR_recvmsg:
	case __NR_sendmsg:
		return flexsc_import_msghdr(msg, direction, data);
	case __NR_readv:
	case __NR_writev:
		error = flexsc_import_iovec(msg, direction, data, call->args[2]);
		break;
	case __NR_read:
	case __NR_write:
		if (!access_ok(data, call->args[2]))
			return -EFAULT;
		fallthrough;
	default:
		error = import_ubuf(direction, data, call->args[2],
				    &msg->header.msg_iter);
	}

	if (error < 0 || !flexsc_is_file_call(call))
		return error;
	return rw_verify_area(direction == ITER_DEST ? READ : WRITE, call->file,
			      NULL, iov_iter_count(&msg->header.msg_iter));
}

static int flexsc_put_address(struct flexsc_call *call, struct flexsc_message *msg)
{
	int __user *user_length = flexsc_pointer(call, 5);
	int length;

	if (get_user(length, user_length))
		return -EFAULT;
	length = min(length, msg->header.msg_namelen);
	if (length < 0)
		return -EINVAL;
	if (copy_to_user(flexsc_pointer(call, 4), &msg->address, length))
		return -EFAULT;
	return put_user(msg->header.msg_namelen, user_length);
}

/*
 * Returns true if the socket is TCP, and a receive would find neither data nor an
 * error. Most first tries find that, and this check is cheaper than the socket's lock.
 */
static bool flexsc_tcp_is_empty(const struct flexsc_call *call)
{
	const struct sock *sk = flexsc_socket_of(call->file)->sk;

	return call->file_type == FLEXSC_FILE_TCP &&
	       skb_queue_empty_lockless(&sk->sk_receive_queue) &&
	       READ_ONCE(sk->sk_state) == TCP_ESTABLISHED && !READ_ONCE(sk->sk_err) &&
	       !READ_ONCE(sk->sk_shutdown) && !READ_ONCE(sk->sk_backlog.tail) &&
	       READ_ONCE(sk->sk_prot) == sk->sk_prot_creator && !tcp_sk(sk)->repair;
}

static long flexsc_receive(struct flexsc_call *call, struct flexsc_message *msg,
			   unsigned int flags)
{
	struct socket *sock = flexsc_socket_of(call->file);
	long received;

	if ((flags & MSG_DONTWAIT) && msg_data_left(&msg->header) && flexsc_tcp_is_empty(call))
		return security_socket_recvmsg(sock, &msg->header,
					       msg_data_left(&msg->header), flags) ?: -EAGAIN;

	if (call->nr == __NR_recvmsg)
		return __sys_recvmsg_sock(sock, &msg->header, flexsc_pointer(call, 1),
					  msg->user_address, flags);

	if (call->nr == __NR_recvfrom) {
		if (call->args[4])
			msg->header.msg_name = &msg->address;
		received = sock_recvmsg(sock, &msg->header, flags);
		if (received < 0 || !call->args[4])
			return received;
		return flexsc_put_address(call, msg) ?: received;
	}

	if (!msg_data_left(&msg->header))
		return 0;
	received = sock_recvmsg(sock, &msg->header, flags);
	if (received > 0) {
		fsnotify_access(call->file);
		add_rchar(current, received);
	}
	return received;
}

static bool flexsc_precedes_sendfile(const struct flexsc_call *call, unsigned int flags)
{
	return call->then && call->then->nr == __NR_sendfile && !call->sent &&
	       (flags & MSG_DONTWAIT);
}

/*
 * Consumes and returns an error that reached a Unix socket while the call was parked. A
 * send that had slept would have returned that error, but a new send would not.
 */
int flexsc_error_while_parked(const struct flexsc_call *call)
{
	if (likely(call->file_type != FLEXSC_FILE_UNIX || !call->has_waited))
		return 0;
	return sock_error(flexsc_socket_of(call->file)->sk);
}

/* Returns -EAGAIN for as long as some of the data remains to be sent. */
static long flexsc_send(struct flexsc_call *call, struct flexsc_message *msg,
			unsigned int flags)
{
	struct socket *sock = flexsc_socket_of(call->file);
	struct msghdr *header = &msg->header;
	long sent, left;

	if (call->nr == __NR_sendto && call->args[4]) {
		int error = move_addr_to_kernel(flexsc_pointer(call, 4),
						call->args[5], &msg->address);

		if (error)
			return error;
		header->msg_name = &msg->address;
		header->msg_namelen = call->args[5];
	}
	if (call->nr == __NR_writev && !msg_data_left(header))
		return 0;

	sent = flexsc_error_while_parked(call);
	if (sent)
		return sent;
	if (call->sent) {
		/* As TCP does after a partial send, leave the error for the next call. */
		if (call->file_type == FLEXSC_FILE_TCP && READ_ONCE(sock->sk->sk_err))
			return 0;
		iov_iter_advance(&header->msg_iter, call->sent);
	}
	left = msg_data_left(header);

	header->msg_flags = flags | MSG_NOSIGNAL;
	/* Linux caps a longer message, which is then short even if all of it goes. */
	if (left && call->sent + left < MAX_RW_COUNT && flexsc_holds_for_fin(call, call, flags)) {
		header->msg_flags |= MSG_MORE;
		sent = sock_sendmsg(sock, header);
		flexsc_send_fin(call, call, sent == left);
	} else if (!flexsc_precedes_sendfile(call, flags) || !flexsc_fuse(call, header, &sent)) {
		sent = sock_sendmsg(sock, header);
	}
	if (sent == -EPIPE && sock->type == SOCK_STREAM &&
	    !(flags & MSG_NOSIGNAL) && !call->sent)
		call->outcome |= FLEXSC_OUTCOME_SIGPIPE;
	if (sent <= 0)
		return sent;

	if (flexsc_is_file_call(call)) {
		fsnotify_modify(call->file);
		add_wchar(current, sent);
	}
	call->sent += sent;
	call->spurious_wakeups = 0;
	return sent < left ? -EAGAIN : sent;
}

static __always_inline long flexsc_transfer(struct flexsc_call *call, int direction,
					    unsigned int flags)
{
	struct flexsc_message msg __uninitialized;
	long result = flexsc_import(call, &msg, direction);

	flags |= flexsc_flags(call);
	if (result >= 0)
		result = direction == ITER_SOURCE ? flexsc_send(call, &msg, flags) :
						    flexsc_receive(call, &msg, flags);
	if (unlikely(msg.allocated))
		kfree(msg.allocated);
	return result;
}

long flexsc_recv_finish(struct flexsc_call *call)
{
	return flexsc_transfer(call, ITER_DEST, 0);
}

long flexsc_send_finish(struct flexsc_call *call)
{
	return flexsc_transfer(call, ITER_SOURCE, 0);
}

/*
 * Gives a receive its buffer once its data has come, so that an idle connection
 * holds none. Returns false if none is on offer. The call keeps the one it gets.
 */
bool flexsc_pick_buffer(struct flexsc_call *call)
{
	struct flexsc_ctx *ctx = call->ctx;
	struct flexsc_control *control = ctx->control;
	u32 head = READ_ONCE(ctx->buffers_head);
	u64 address;

	do {
		/* Pairs with the owner's release, after it filled the slot. */
		if (head == smp_load_acquire(&control->buffers_tail))
			return false;
		address = READ_ONCE(control->buffers[head % FLEXSC_NR_BUFFERS]);
	} while (!try_cmpxchg(&ctx->buffers_head, &head, head + 1));

	call->args[1] = address;
	call->flags &= ~FLEXSC_ENTRY_PICK_BUFFER;
	call->outcome |= FLEXSC_OUTCOME_BUFFER;
	return true;
}

/* If this wrongly returns false, the call merely holds a buffer while it waits. */
static bool flexsc_receive_would_wait(const struct flexsc_call *call)
{
	if (call->file_type == FLEXSC_FILE_TCP)
		return flexsc_tcp_is_empty(call);
	return !(vfs_poll(call->file, NULL) & (EPOLLIN | EPOLLERR | EPOLLHUP));
}

static bool flexsc_receives_nothing(const struct flexsc_call *call)
{
	return !(call->nr == __NR_recvmsg ? flexsc_message_length(call) : call->args[2]);
}

enum flexsc_step flexsc_recv_try(struct flexsc_call *call, bool may_pause)
{
	bool picks = call->flags & FLEXSC_ENTRY_PICK_BUFFER;

	if (picks && flexsc_receive_would_wait(call)) {
		call->result = -EAGAIN;
	} else if (picks && !flexsc_pick_buffer(call)) {
		call->result = -ENOBUFS;
		call->outcome = FLEXSC_OUTCOME_NOT_EXECUTED;
		flexsc_count(without_buffer, 1);
	} else {
		call->result = flexsc_transfer(call, ITER_DEST, MSG_DONTWAIT);
	}
	/*
	 * A blocking TCP receive of zero bytes returns 0 at any wake-up, even for a
	 * signal. A parked call would not, so leave this one to a worker.
	 */
	if (call->result == -EAGAIN && call->may_block && unlikely(flexsc_receives_nothing(call)))
		return FLEXSC_STEP_THREAD;
	return flexsc_park_if_blocking(call, EPOLLIN);
}

/* When a send to a corked UDP socket fails, Linux drops what was corked before it. */
static bool flexsc_send_is_repeatable(const struct flexsc_call *call)
{
	return call->file_type != FLEXSC_FILE_UDP ||
	       !READ_ONCE(udp_sk(flexsc_socket_of(call->file)->sk)->pending);
}

enum flexsc_step flexsc_send_try(struct flexsc_call *call, bool may_pause)
{
	if (unlikely(!flexsc_send_is_repeatable(call)) && call->may_block)
		return FLEXSC_STEP_THREAD;

	/*
	 * The buffer may be a file mapping whose pages are on the disk, and the owner
	 * must not wait for them. Such faults are refused only on a stream socket,
	 * since only there can a worker resume the send part-way.
	 */
	if (!may_pause && (call->file_type & FLEXSC_FILE_STREAM))
		flexsc_begin_try();
	call->result = flexsc_transfer(call, ITER_SOURCE, MSG_DONTWAIT);
	if (!flexsc_end_try() && (call->result == -EFAULT || call->result == -EAGAIN))
		return FLEXSC_STEP_PAUSE;
	return flexsc_park_if_blocking(call, EPOLLOUT);
}

static long flexsc_accept(struct flexsc_call *call, bool dont_wait)
{
	struct proto_accept_arg arg = { .flags = dont_wait ? O_NONBLOCK : 0 };
	int flags = flexsc_flags(call);
	struct file *file;
	int fd;

	fd = get_unused_fd_flags(flags);
	if (fd < 0)
		return fd;

	/* do_accept() builds the new socket before it looks at the queue. */
	if (dont_wait && !vfs_poll(call->file, NULL))
		file = ERR_PTR(-EAGAIN);
	else
		file = do_accept(call->file, &arg, flexsc_pointer(call, 1),
				 flexsc_pointer(call, 2), flags);
	if (IS_ERR(file)) {
		put_unused_fd(fd);
		return PTR_ERR(file);
	}
	fd_install(fd, file);
	return fd;
}

enum flexsc_step flexsc_accept_try(struct flexsc_call *call, bool may_pause)
{
	if (!may_pause && !flexsc_fd_table_has_room())
		return FLEXSC_STEP_PAUSE;
	call->result = flexsc_accept(call, true);
	return flexsc_park_if_blocking(call, EPOLLIN);
}

long flexsc_accept_finish(struct flexsc_call *call)
{
	return flexsc_accept(call, false);
}

bool flexsc_connect_eligible(struct flexsc_call *call, struct file *file)
{
	const struct socket *sock = flexsc_socket_of(file);

	call->may_block = flexsc_may_block(call, file);
	call->disconnects = READ_ONCE(sock->sk->sk_disconnects);
	return READ_ONCE(sock->state) == SS_UNCONNECTED &&
	       READ_ONCE(sock->sk->sk_state) == TCP_CLOSE &&
	       READ_ONCE(sock->sk->sk_sndtimeo) == MAX_SCHEDULE_TIMEOUT;
}

static long flexsc_begin_connect(struct flexsc_call *call)
{
	struct sockaddr_storage address;

	return move_addr_to_kernel(flexsc_pointer(call, 1), call->args[2], &address) ?:
	       __sys_connect_file(call->file, &address, call->args[2], O_NONBLOCK);
}

/*
 * Returns the result of the attempt that the first try began, or -EALREADY. If
 * another call has ended that attempt, this one must not begin a new one. shutdown()
 * wakes us before it has set the socket's state, so the check needs the socket's lock.
 */
static long flexsc_continue_connect(struct flexsc_call *call)
{
	struct socket *sock = flexsc_socket_of(call->file);
	int error;

	lock_sock(sock->sk);
	if (sock->sk->sk_disconnects != call->disconnects)
		error = -EPIPE;
	else if (sock->state == SS_UNCONNECTED || sock->state == SS_DISCONNECTING)
		error = sock_error(sock->sk) ?: -ECONNABORTED;
	else
		error = __inet_stream_connect(sock, NULL, 0, O_NONBLOCK, 0);
	release_sock(sock->sk);
	return error == -EISCONN ? 0 : error;
}

enum flexsc_step flexsc_connect_try(struct flexsc_call *call, bool may_pause)
{
	call->result = call->has_waited ? flexsc_continue_connect(call) :
					  flexsc_begin_connect(call);
	if (!call->may_block || (call->result != -EINPROGRESS && call->result != -EALREADY))
		return FLEXSC_STEP_COMPLETE;
	call->has_waited = true;
	return flexsc_await(call, EPOLLOUT);
}

size_t flexsc_message_length(const struct flexsc_call *call)
{
	struct user_msghdr header __uninitialized;

	if (copy_from_user(&header, flexsc_pointer(call, 1), sizeof(header)))
		return SIZE_MAX;
	return flexsc_iovec_bytes(header.msg_iov, header.msg_iovlen);
}

size_t flexsc_message_count(const struct flexsc_call *call)
{
	return (unsigned int)call->args[2];
}
