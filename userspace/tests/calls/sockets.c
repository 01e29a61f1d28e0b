// SPDX-License-Identifier: MIT
/* Rows for sockets. The calls that can park have code of their own, so they get the most. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/un.h>

#include "calls.h"

static const struct sockaddr_un new_name = {AF_UNIX, "new"}, listener = {AF_UNIX, "listener"};
static const struct sockaddr_in udp_peer = {
    AF_INET, __bswap_constant_16(7004), {__bswap_constant_32(INADDR_LOOPBACK)}, {0}};
static const int on = 1;
static struct iovec into[] = {{out, 2}, {out + 16, 3}}, from[] = {{"ab", 2}, {"cde", 3}};
static struct iovec nothing[] = {{out, 0}}, nowhere[] = {{(void *)8, 4}},
                    too_long[] = {{out, -1UL}};
static struct iovec many[20] = {[3] = {out, 2}, [19] = {out + 16, 2}};
static struct {
    size_t length;
    int level, type, fd;
} rights = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS, FILE_FD};

static IN_OUT off_t offset = 3, bad_offset = -1;
static IN_OUT struct pollfd readable = {TCP_FD, POLLIN | POLLOUT, 0},
                            silent = {TCP_PEER, POLLIN, 0};
static IN_OUT socklen_t length = 128, short_length = 4, bad_length = -1;
static IN_OUT struct msghdr incoming = {out + 64, 128, into, 2, NULL, 0, 0};
static IN_OUT struct msghdr incoming_control = {NULL, 0, into, 2, out + 64, 64, 0};
static IN_OUT struct msghdr outgoing = {NULL, 0, from, 2, NULL, 0, 0};
static IN_OUT struct msghdr outgoing_udp = {
    (void *)&udp_peer, sizeof(udp_peer), from, 2, NULL, 0, 0};
static IN_OUT struct msghdr outgoing_rights = {NULL, 0, from, 2, &rights, sizeof(rights), 0};
static IN_OUT struct msghdr too_many = {NULL, 0, from, 2000, NULL, 0, 0};
static IN_OUT struct mmsghdr incoming_batch = {{NULL, 0, into, 2, NULL, 0, 0}, 0};
static IN_OUT struct mmsghdr outgoing_batch = {{NULL, 0, from, 2, NULL, 0, 0}, 0};

const struct row socket_rows[] = {
    GOOD(0, socket, AF_INET, SOCK_DGRAM | SOCK_NONBLOCK),
    BAD(EAFNOSUPPORT, QUERY, socket, 999, SOCK_STREAM),
    GOOD(0, socketpair, AF_UNIX, SOCK_DGRAM, 0, out),
    GOOD(0, bind, UNBOUND_FD, &new_name, sizeof(new_name)),
    BAD(EADDRINUSE, QUERY, bind, UNBOUND_FD, &listener, sizeof(listener)),
    GOOD(0, listen, BOUND_FD, 4),
    GOOD(0, connect, UNBOUND_FD, &listener, sizeof(listener)),
    BAD(ENOENT, QUERY, connect, UNBOUND_FD, &new_name, sizeof(new_name)),
    GOOD(0, shutdown, UNIX_FD, SHUT_WR),
    GOOD(QUERY, getsockname, LISTEN_FD, out, &length),
    GOOD(QUERY | NET, getpeername, TCP_FD, out, &length),
    GOOD(QUERY, getsockopt, UNIX_FD, SOL_SOCKET, SO_TYPE, out, &length),
    GOOD(0, setsockopt, UNIX_FD, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on)),
    GOOD(NET, setsockopt, TCP_FD, SOL_TCP, TCP_CORK, &on, sizeof(on)),
    GOOD(NET, sendfile, TCP_FD, FILE_FD, 0, 64),
    GOOD(NET, sendfile, TCP_FD, OTHER_FD, 0, 64),
    GOOD(NET, sendfile, TCP_FD, FILE_FD, &offset, 0),
    GOOD(NET, sendfile, UDP_PEER, FILE_FD, &offset, 4),
    BAD(EINVAL, NET, sendfile, TCP_FD, FILE_FD, &bad_offset, 4),
    BAD(EINVAL, NET, sendfile, TCP_FD, FILE_FD, &offset, -1),
    BAD(EINVAL, NET, sendfile, TCP_FD, DIR_FD, 0, 4),
    BAD(EPIPE, NET, sendfile, TCP_LISTEN_FD, FILE_FD, 0, 4),
    GOOD(NET, poll, &readable, 1, -1),
    GOOD(NET, poll, &silent, 1, 0),
    GOOD(NET, poll, &silent, 1, 1),
    GOOD(0, sendmmsg, UNIX_FD, &outgoing_batch, 1),
    GOOD(0, recvmmsg, UNIX_FD, &incoming_batch, 1),

    GOOD(0, accept, LISTEN_FD, out, &length),
    GOOD(NET, accept, TCP_LISTEN_FD, out, &short_length),
    GOOD(NET, accept4, TCP_LISTEN_FD, 0, 0, SOCK_NONBLOCK | SOCK_CLOEXEC),
    BAD(EFAULT, NET, accept, TCP_LISTEN_FD, 8, &length),
    BAD(EINVAL, 0, accept, LISTEN_FD, out, &bad_length),
    BAD(EINVAL, QUERY, accept4, LISTEN_FD, 0, 0, 1),
    BAD(EINVAL, QUERY, accept, UNIX_FD),
    BAD(EOPNOTSUPP, QUERY | NET, accept, UDP_FD),
    BAD(ENOTSOCK, QUERY, accept, FILE_FD),

    GOOD(0, read, UNIX_FD, out, 4),
    GOOD(NET, read, TCP_FD, out, 64),
    GOOD(NET, read, UDP_FD, out, 4),
    GOOD(NET, read, UDP_FD, out, 0),
    GOOD(QUERY, read, UNIX_PEER, out, 0),
    BAD(EFAULT, NET, read, TCP_FD, 8, 4),
    BAD(EFAULT, QUERY, read, UNIX_FD, out, -1),
    BAD(ENOTCONN, QUERY | NET, read, TCP_LISTEN_FD, out, 4),
    BAD(EINVAL, QUERY, read, UNBOUND_FD, out, 4),
    GOOD(0, readv, UNIX_FD, many, 20),
    GOOD(NET, readv, UDP_FD, nothing, 1),
    BAD(EFAULT, 0, readv, UNIX_FD, nowhere, 1),
    BAD(EINVAL, QUERY, readv, UNIX_FD, too_long, 1),
    BAD(EINVAL, QUERY, readv, UNIX_FD, into, 2000),
    GOOD(NET, recvfrom, TCP_FD, out, 4, 0, out + 64, &length),
    GOOD(NET, recvfrom, UDP_FD, out, 4, MSG_TRUNC, out + 64, &short_length),
    GOOD(NET, recvfrom, UDP_FD, out, 0),
    GOOD(QUERY | NET, recvfrom, UDP_FD, out, 16, MSG_PEEK, out + 64, &length),
    BAD(EINVAL, NET, recvfrom, UDP_FD, out, 4, 0, out + 64, &bad_length),
    BAD(EAGAIN, QUERY, recvfrom, UNIX_PEER, out, 4, MSG_DONTWAIT),
    BAD(EINVAL, QUERY | NET, recvfrom, TCP_FD, out, 4, MSG_OOB),
    GOOD(0, recvmsg, UNIX_FD, &incoming),
    GOOD(NET, recvmsg, UDP_FD, &incoming, MSG_CMSG_CLOEXEC),
    GOOD(NET, recvmsg, TCP_FD, &incoming_control),
    BAD(EMSGSIZE, QUERY, recvmsg, UNIX_FD, &too_many),

    GOOD(0, write, UNIX_FD, "abc", 3),
    GOOD(NET, write, TCP_FD, "abc", 3),
    GOOD(NET, write, UDP_PEER, "", 0),
    BAD(EDESTADDRREQ, QUERY | NET, write, UDP_FD, "abc", 3),
    BAD(EPIPE, NET, write, TCP_LISTEN_FD, "abc", 3),
    BAD(ENOTCONN, 0, write, UNBOUND_FD, "abc", 3),
    GOOD(NET, writev, TCP_FD, from, 2),
    GOOD(NET, writev, UDP_FD, nothing, 1),
    BAD(EFAULT, NET, writev, TCP_FD, nowhere, 1),
    GOOD(0, sendto, UNIX_FD, "abc", 3),
    GOOD(NET, sendto, UDP_FD, "abc", 3, 0, &udp_peer, sizeof(udp_peer)),
    BAD(EINVAL, QUERY | NET, sendto, UDP_FD, "abc", 3, 0, &udp_peer, 4000),
    BAD(EMSGSIZE, QUERY | NET, sendto, UDP_PEER, out, 70000),
    BAD(EPIPE, NET, sendto, TCP_LISTEN_FD, "abc", 3, MSG_NOSIGNAL),
    BAD(EISCONN, QUERY, sendto, UNIX_FD, "abc", 3, 0, &listener, sizeof(listener)),
    GOOD(NET, sendmsg, TCP_FD, &outgoing),
    GOOD(NET, sendmsg, UDP_FD, &outgoing_udp),
    GOOD(0, sendmsg, UNIX_FD, &outgoing_rights),
    BAD(EMSGSIZE, QUERY, sendmsg, UNIX_FD, &too_many),
    {0},
};
