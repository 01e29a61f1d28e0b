// SPDX-License-Identifier: MIT
/* Closing a socket, and changing how it behaves. */
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "sockets.h"

static long close_ours(int fd)
{
    /* The program did not open that one. */
    if (fd && fd == LOAD(arena.fd))
        return -EBADF;
    if (kind_of(fd) == PLAIN)
        return UNSERVED;
    LOCK_SCOPE;
    struct descriptor *descriptor = look_up(fd);

    if (descriptor->kind == CLOSING)
        return -EBADF;
    if (descriptor->kind != CONNECTION) {
        forget(descriptor);
        return UNSERVED;
    }

    struct flexsc_slot *slot = slot_of(descriptor);

    drop_interest(descriptor);
    arena.users[descriptor->slot] = NULL;
    descriptor->generation = LOAD(slot->generation);
    STORE(descriptor->kind, CLOSING);
    STORE(slot->requests, slot->requests | FLEXSC_SLOT_CLOSE);
    ring_doorbell(descriptor->slot);
    return served(0);
}

EXPORT int close(int fd)
{
    return ANSWER(close_ours(fd), LIBC(close)(fd));
}

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
    LOCK_SCOPE;
    unsigned ours = arena.fd;

    if (flags & CLOSE_RANGE_UNSHARE)
        retire();
    if (first > last || (flags & ~CLOSE_RANGE_UNSHARE))
        return LIBC(close_range)(first, last, flags);
    for (unsigned fd = first; fd <= last && fd < (unsigned)nr_descriptors; fd++)
        if (descriptors[fd].kind != PLAIN)
            forget(&descriptors[fd]);
    if (!ours || ours < first || ours > last)
        return LIBC(close_range)(first, last, flags);
    if (first < ours && LIBC(close_range)(first, ours - 1, flags))
        return -1;
    return ours < last ? LIBC(close_range)(ours + 1, last, flags) : 0;
}

EXPORT void closefrom(int first)
{
    close_range(first < 0 ? 0 : first, UINT_MAX, 0);
}

static long shut_down(int fd, int how)
{
    if (kind_of(fd) < CONNECTION)
        return UNSERVED;
    LOCK_SCOPE;
    struct descriptor *socket = look_up(fd);

    if (socket->kind != CONNECTION || how != SHUT_WR || slot_of(socket)->requests) {
        fall_back(socket);
        return UNSERVED;
    }
    STORE(slot_of(socket)->requests, FLEXSC_SLOT_SHUTDOWN);
    queue_if_wanted(socket);
    ring_doorbell(socket->slot);
    wake_sleepers();
    return served(0);
}

EXPORT int shutdown(int fd, int how)
{
    return ANSWER(shut_down(fd, how), LIBC(shutdown)(fd, how));
}

static int set_nonblocking(int fd, bool nonblocking, int result)
{
    if (!result && kind_of(fd) >= CONNECTION) {
        LOCK_SCOPE;
        descriptors[fd].nonblocking = nonblocking;
    }
    return result;
}

EXPORT int fcntl(int fd, int command, ...)
{
    va_list arguments;

    va_start(arguments, command);
    long argument = va_arg(arguments, long);

    va_end(arguments);
    if (command == F_DUPFD || command == F_DUPFD_CLOEXEC || kind_of(fd) == CLOSING ||
        (command == F_SETFL && (argument & O_ASYNC)))
        fall_back_fd(fd);
    int result = LIBC(fcntl)(fd, command, argument);

    return command == F_SETFL ? set_nonblocking(fd, argument & O_NONBLOCK, result) : result;
}
ALIAS(fcntl64, fcntl);

static long count_unread(int fd, int *count)
{
    LOCK_SCOPE;
    struct descriptor *socket = look_up(fd);

    if (socket->kind == CLOSING)
        return -EBADF;
    if (socket->kind != CONNECTION)
        return UNSERVED;
    *count = (int)unread_bytes(socket);
    if (*count < (int)arena.ring_bytes)
        return served(0);
    /* The socket has more. It knows how much once it has dropped what was read. */
    arena_call(FLEXSC_SOCKETS_SYNC, 0);
    return UNSERVED;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;

    va_start(arguments, request);
    int *argument = va_arg(arguments, int *);

    va_end(arguments);
    if (request == FIONREAD && argument && kind_of(fd) >= CONNECTION)
        return ANSWER(count_unread(fd, argument), LIBC(ioctl)(fd, request, argument));
    if (kind_of(fd) == CLOSING || (request != FIONBIO && request != FIOCLEX && request != FIONCLEX))
        fall_back_fd(fd);
    int result = LIBC(ioctl)(fd, request, argument);

    return request == FIONBIO && argument && !result ? set_nonblocking(fd, *argument, 0) : result;
}

/* These change how bytes travel, and not what a call returns. */
static bool suits_rings(int level, int name, const void *value, socklen_t length)
{
    const struct linger *linger = value;

    if (level == IPPROTO_TCP)
        return name == TCP_NODELAY || name == TCP_CORK || name == TCP_QUICKACK ||
               name == TCP_KEEPIDLE || name == TCP_KEEPINTVL || name == TCP_KEEPCNT;
    if (level == SOL_SOCKET && name == SO_LINGER)
        return linger && length >= sizeof(*linger) && !linger->l_onoff;
    if (level == SOL_SOCKET)
        return name == SO_KEEPALIVE || name == SO_SNDBUF || name == SO_RCVBUF;
    return level == IPPROTO_IP && name == IP_TOS;
}

EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
    /* The kernel looks at the options of a socket when it is exposed. */
    if (kind_of(fd) >= CONNECTION &&
        (kind_of(fd) == CLOSING || !suits_rings(level, name, value, length)))
        fall_back_fd(fd);
    return LIBC(setsockopt)(fd, level, name, value, length);
}
