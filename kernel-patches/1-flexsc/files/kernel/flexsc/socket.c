// SPDX-License-Identifier: GPL-2.0
/*
 * Socket calls that never sleep: they are made with MSG_DONTWAIT.
 */
#include <linux/file.h>
#include <linux/fsnotify.h>
#include <linux/sched/xacct.h>
#include <linux/security.h>
#include <linux/uio.h>
#include <net/inet_connection_sock.h>
#include <net/sock.h>
#include <net/tcp_states.h>
#include <asm/unistd.h>

#include "buffers.h"
#include "fault.h"
#include "in_place.h"
#include "park.h"
#include "sendfile.h"
#include "socket.h"
#include "stats.h"

#define FLEXSC_MSG_FLAGS	(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE | \
				 MSG_PEEK | MSG_TRUNC | MSG_CMSG_CLOEXEC)

static bool flexsc_is_send(const struct flexsc_call *call)
{
	return call->nr == __NR_write || call->nr == __NR_writev ||
	       call->nr == __NR_sendto || call->nr == __NR_sendmsg ||
	       call->nr == __NR_sendfile;
}

static bool flexsc_is_accept(const struct flexsc_call *call)
{
	return call->nr == __NR_accept || call->nr == __NR_accept4;
}

static unsigned int flexsc_msg_flags(const struct flexsc_call *call)
{
	switch (call->nr) {
	case __NR_recvfrom:
	case __NR_sendto:
		return call->args[3];
	case __NR_recvmsg:
	case __NR_sendmsg:
		return call->args[2];
	}
	return 0;
}

/* The kinds whose calls are known not to wait when they are told not to. */
bool flexsc_is_plain_socket(struct file *file)
{
	struct socket *sock = sock_from_file(file);

	return sock && (sk_is_tcp(sock->sk) || sk_is_udp(sock->sk) ||
			sk_is_stream_unix(sock->sk));
}

bool flexsc_socket_may_wait(const struct flexsc_call *call, const struct file *file)
{
	return !(file->f_flags & O_NONBLOCK) && !(flexsc_msg_flags(call) & MSG_DONTWAIT) &&
	       !(call->flags & FLEXSC_ENTRY_DONT_WAIT);
}

bool flexsc_socket_can_park(const struct flexsc_call *call, struct file *file)
{
	struct sock *sk;

	if (!flexsc_is_plain_socket(file) || (flexsc_msg_flags(call) & ~FLEXSC_MSG_FLAGS))
		return false;
	sk = ((struct socket *)file->private_data)->sk;

	if (call->nr == __NR_recvmsg || call->nr == __NR_sendmsg) {
		struct user_msghdr __user *header = flexsc_pointer(call, 1);
		__kernel_size_t control_length;

		if (get_user(control_length, &header->msg_controllen) ||
		    control_length)
			return false;
	}

	if (flexsc_is_send(call))
		return READ_ONCE(sk->sk_sndtimeo) == MAX_SCHEDULE_TIMEOUT ||
		       !flexsc_socket_may_wait(call, file);
	if (flexsc_is_accept(call) && READ_ONCE(sk->sk_state) != TCP_LISTEN)
		return false;
	return READ_ONCE(sk->sk_rcvtimeo) == MAX_SCHEDULE_TIMEOUT &&
	       READ_ONCE(sk->sk_rcvlowat) == 1;
}

/* The message of any of the eight calls that move data. */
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
	/* It was zero in flexsc_socket_can_park(), whatever it is now. */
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

/* Imported afresh for each attempt, to keep a parked call small. */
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

/* Most first attempts find this, and a look is cheaper than the socket's lock. */
static bool flexsc_tcp_is_silent(const struct sock *sk)
{
	return sk_is_tcp(sk) && skb_queue_empty_lockless(&sk->sk_receive_queue) &&
	       READ_ONCE(sk->sk_state) == TCP_ESTABLISHED && !READ_ONCE(sk->sk_err) &&
	       !READ_ONCE(sk->sk_shutdown) && !READ_ONCE(sk->sk_backlog.tail) &&
	       !READ_ONCE(inet_csk(sk)->icsk_ulp_ops);
}

static long flexsc_receive(struct flexsc_call *call, struct flexsc_message *msg,
			   unsigned int flags)
{
	struct socket *sock = call->file->private_data;
	long received;

	if ((flags & MSG_DONTWAIT) && msg_data_left(&msg->header) &&
	    flexsc_tcp_is_silent(sock->sk))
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

static bool flexsc_heads_a_file(const struct flexsc_call *call, unsigned int flags)
{
	const struct socket *sock = call->file->private_data;

	return call->then && call->then->nr == __NR_sendfile && !call->sent &&
	       (flags & MSG_DONTWAIT) && sk_is_tcp(sock->sk);
}

/* Returns -EAGAIN for as long as some of the data remains to be sent. */
static long flexsc_send(struct flexsc_call *call, struct flexsc_message *msg,
			unsigned int flags)
{
	struct socket *sock = call->file->private_data;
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

	if (call->sent) {
		/* A short send leaves the error for the next call to find. */
		if (READ_ONCE(sock->sk->sk_err))
			return 0;
		iov_iter_advance(&header->msg_iter, call->sent);
	}
	left = msg_data_left(header);

	header->msg_flags = flags | MSG_NOSIGNAL;
	if (!flexsc_heads_a_file(call, flags) || !flexsc_fuse(call, header, &sent))
		sent = sock_sendmsg(sock, header);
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
	call->false_alarms = 0;
	return sent < left ? -EAGAIN : sent;
}

static long flexsc_transfer(struct flexsc_call *call, bool dont_wait)
{
	unsigned int flags = flexsc_msg_flags(call) | (dont_wait ? MSG_DONTWAIT : 0);
	bool send = flexsc_is_send(call);
	struct flexsc_message msg __uninitialized;
	long result;

	result = flexsc_import(call, &msg, send ? ITER_SOURCE : ITER_DEST);
	if (result >= 0)
		result = send ? flexsc_send(call, &msg, flags) :
				flexsc_receive(call, &msg, flags);
	if (unlikely(msg.allocated))
		kfree(msg.allocated);
	return result;
}

static long flexsc_accept(struct flexsc_call *call, bool dont_wait)
{
	struct proto_accept_arg arg = { .flags = dont_wait ? O_NONBLOCK : 0 };
	int flags = call->nr == __NR_accept4 ? call->args[3] : 0;
	struct file *file;
	int fd;

	if (flags & ~(SOCK_CLOEXEC | SOCK_NONBLOCK))
		return -EINVAL;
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

long flexsc_socket_call(struct flexsc_call *call, bool dont_wait)
{
	return flexsc_is_accept(call) ? flexsc_accept(call, dont_wait) :
					flexsc_transfer(call, dont_wait);
}

/* A wrong "no" only costs a buffer for the length of the wait. */
static bool flexsc_has_nothing(struct file *file)
{
	struct sock *sk = ((struct socket *)file->private_data)->sk;

	if (sk_is_tcp(sk))
		return flexsc_tcp_is_silent(sk);
	return !(vfs_poll(file, NULL) & (EPOLLIN | EPOLLERR | EPOLLHUP));
}

enum flexsc_step flexsc_socket_step(struct flexsc_call *call, bool may_pause)
{
	bool picks = call->flags & FLEXSC_ENTRY_PICK_BUFFER;

	if (flexsc_is_accept(call) && !may_pause && !flexsc_fd_table_has_room())
		return FLEXSC_STEP_PAUSE;

	if (picks && flexsc_has_nothing(call->file)) {
		call->result = -EAGAIN;
	} else if (picks && !flexsc_pick_buffer(call)) {
		call->result = -ENOBUFS;
		call->outcome = FLEXSC_OUTCOME_NOT_EXECUTED;
		flexsc_count(without_buffer, 1);
	} else if (!may_pause && flexsc_is_send(call)) {
		/* A server may send straight from a mapping of a file. */
		flexsc_begin_try();
		call->result = flexsc_transfer(call, true);
		if (!flexsc_end_try() && (call->result == -EFAULT || call->result == -EAGAIN))
			return FLEXSC_STEP_PAUSE;
	} else {
		call->result = flexsc_socket_call(call, true);
	}

	if (call->result != -EAGAIN || !flexsc_socket_may_wait(call, call->file))
		return FLEXSC_STEP_COMPLETE;
	return flexsc_await(call, flexsc_is_send(call) ? EPOLLOUT : EPOLLIN);
}
