// SPDX-License-Identifier: GPL-2.0
/*
 * Builds the operation table from calls.def, and sorts files into the types
 * that its rows list.
 */
#include <linux/eventfd.h>
#include <linux/file.h>
#include <linux/pipe_fs_i.h>
#include <linux/poll.h>
/* This header does not include what it needs, so it follows the others. */
#include <linux/eventpoll.h>
#include <net/sock.h>
#include <asm/unistd.h>

#include "cached.h"
#include "ops.h"

#define QUICK	FLEXSC_ALLOWED
#define WAITS	(QUICK | FLEXSC_WAITS)
#define TRIED	FLEXSC_TRIED
#define INSTANT	(QUICK | TRIED)
#define PARKS	(WAITS | TRIED | FLEXSC_PARKS)

#define IO_FILE_FLAGS	(FLEXSC_O_PLAIN | O_APPEND)
#define ALL_FILE_FLAGS	(IO_FILE_FLAGS | O_DIRECT | O_PATH)
#define RECV_FLAGS	(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_PEEK | MSG_TRUNC | MSG_CMSG_CLOEXEC)
#define SEND_FLAGS	(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE)
#define OPEN_FLAGS	(O_RDONLY | O_CLOEXEC | O_DIRECTORY | O_LARGEFILE | O_NOATIME | \
			 O_NOCTTY | O_NOFOLLOW | O_NONBLOCK | O_PATH)
#define STAT_FLAGS	(AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE | \
			 AT_SYMLINK_NOFOLLOW)

const struct flexsc_op flexsc_ops[FLEXSC_NR_OPS] = {
#define ALLOW(name, class, ...) \
	[__NR_##name] = { .policy = class, __VA_ARGS__ },
#define ALLOW_UNLESS(name, class, test, reason, ...) \
	ALLOW(name, (class) | FLEXSC_BY_ARGS, __VA_ARGS__)
#define REFUSE(...)
#include "calls.def"
};

static u16 flexsc_socket_type(const struct sock *sk)
{
	if (!sk || READ_ONCE(sk->sk_prot) != sk->sk_prot_creator)
		return FLEXSC_FILE_OTHER;
	if (sk_is_tcp(sk))
		return FLEXSC_FILE_TCP;
	if (sk_is_udp(sk))
		return FLEXSC_FILE_UDP;
	return sk_is_stream_unix(sk) ? FLEXSC_FILE_UNIX : FLEXSC_FILE_OTHER;
}

static bool flexsc_is_eventfd(struct file *file)
{
#ifdef CONFIG_EVENTFD
	struct eventfd_ctx *eventfd = eventfd_ctx_fileget(file);

	if (!IS_ERR(eventfd)) {
		eventfd_ctx_put(eventfd);
		return true;
	}
#endif
	return false;
}

u16 flexsc_file_type(struct file *file)
{
	struct socket *sock = sock_from_file(file);

	if (sock)
		return flexsc_socket_type(sock->sk);
	if (flexsc_file_is_cached(file))
		return FLEXSC_FILE_CACHED;
	if (file_is_epoll(file))
		return FLEXSC_FILE_EPOLL;
	if (get_pipe_info(file, false))
		return FLEXSC_FILE_PIPE;
	if (flexsc_is_eventfd(file))
		return FLEXSC_FILE_EVENTFD;
	return flexsc_inode_is_quick(file_inode(file), false) ? FLEXSC_FILE_INODE :
								FLEXSC_FILE_OTHER;
}

bool flexsc_fd_is(int fd, u16 types)
{
	CLASS(fd_raw, f)(fd);

	return fd_file(f) && (flexsc_file_type(fd_file(f)) & types);
}
