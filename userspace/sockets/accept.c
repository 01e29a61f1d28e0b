// SPDX-License-Identifier: MIT
/* Where connections come from. A listener is accepted ahead once the program has accepted on it. */
#include <netinet/in.h>
#include <sys/param.h>

#include "sockets.h"

#define LEFTOVERS_BYTES (FLEXSC_ACCEPT_AHEAD * sizeof(struct flexsc_accepted))

static bool is_nonblocking(int fd)
{
    return RAW(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK;
}

static bool take_from_ring(struct descriptor *listener, struct flexsc_accepted *record)
{
    struct flexsc_slot *slot = slot_of(listener);

    if (!unread_bytes(listener))
        return false;
    memcpy(record, receive_ring(listener) + (slot->rx_head & (arena.ring_bytes - 1)),
           sizeof(*record));
    STORE(slot->rx_head, slot->rx_head + sizeof(*record));
    return true;
}

void stop_accepting(struct descriptor *listener)
{
    struct flexsc_accepted record;

    STORE(slot_of(listener)->requests, FLEXSC_SLOT_STOP);
    /* Waits for a round that has not seen that. */
    arena_call(FLEXSC_SOCKETS_SYNC, 0);

    listener->first_left = listener->nr_left = 0;
    listener->left = unread_bytes(listener) ? flexsc__allocate(LEFTOVERS_BYTES) : NULL;
    while (take_from_ring(listener, &record)) {
        if (record.slot != FLEXSC_NO_SLOT)
            arena_call(FLEXSC_SOCKETS_DETACH, record.slot);
        record.slot = FLEXSC_NO_SLOT;
        if (listener->left)
            listener->left[listener->nr_left++] = record;
        else
            RAW(SYS_close, record.fd);
    }
    detach(listener);
    if (listener->nr_left)
        STORE(listener->kind, LEFTOVERS);
    else
        return_to_kernel(listener);
}

void close_leftovers(struct descriptor *listener)
{
    while (listener->first_left < listener->nr_left)
        RAW(SYS_close, listener->left[listener->first_left++].fd);
    RAW(SYS_munmap, listener->left, LEFTOVERS_BYTES);
}

static bool take(struct descriptor *listener, struct flexsc_accepted *record)
{
    if (listener->kind == LISTENER)
        return take_from_ring(listener, record);
    *record = listener->left[listener->first_left++];
    if (listener->first_left == listener->nr_left) {
        close_leftovers(listener);
        return_to_kernel(listener);
    }
    return true;
}

void use_listener(struct descriptor *listener)
{
    if (listener->kind != PRIVATE && listener->kind != LISTENER)
        return;
    if (listener->acceptor && listener->acceptor != &self)
        fall_back(listener);
    listener->acceptor = &self;
}

static void claim(const struct flexsc_accepted *record, int made_with, int flags)
{
    struct descriptor *connection = adopt(record->fd, PLAIN);

    if ((made_with ^ flags) & SOCK_NONBLOCK)
        RAW(SYS_fcntl, record->fd, F_SETFL, flags & SOCK_NONBLOCK);
    if ((made_with ^ flags) & SOCK_CLOEXEC)
        RAW(SYS_fcntl, record->fd, F_SETFD, flags & SOCK_CLOEXEC ? FD_CLOEXEC : 0);
    if (record->slot == FLEXSC_NO_SLOT)
        return;
    if (connection) {
        connection->nonblocking = flags & SOCK_NONBLOCK;
        attach(connection, CONNECTION, record->slot);
    } else {
        arena_call(FLEXSC_SOCKETS_DETACH, record->slot);
    }
}

static long accept_from_ring(int fd, struct sockaddr *address, socklen_t *length, int flags)
{
    if (kind_of(fd) == PLAIN || (flags & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)))
        return UNSERVED;
    LOCK_SCOPE;
    struct descriptor *listener = &descriptors[fd];
    struct waiter waiter = new_waiter(NULL, NULL, true);
    struct flexsc_accepted record;

    use_listener(listener);
    for (uint32_t serial = listener->serial;;) {
        if (arena.control)
            prepare(&waiter);
        if (look_up(fd)->kind == CLOSING)
            return -EBADF;
        if (listener->serial != serial || listener->kind < LISTENER)
            return UNSERVED;
        if (take(listener, &record))
            break;
        int error = listener->nonblocking ? -EAGAIN : doze(&waiter, NULL, 0);

        if (error)
            return served(error);
    }

    claim(&record, listener->accept_flags, flags);
    if (listener->kind == LISTENER)
        ring_doorbell(listener->slot);
    if (address && length) {
        memcpy(address, record.address, MIN(*length, record.address_length));
        *length = record.address_length;
    }
    return served(record.fd);
}

static bool is_tcp(int fd)
{
    socklen_t length = sizeof(int);
    int protocol = 0;

    RAW(SYS_getsockopt, fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &length);
    return protocol == IPPROTO_TCP;
}

static int accept_by_trapping(int fd, struct sockaddr *address, socklen_t *length, int flags)
{
    int accepted = LIBC(accept4)(fd, address, length, flags);

    if (accepted < 0)
        return accepted;
    LOCK_SCOPE;
    struct descriptor *connection = adopt(accepted, PLAIN);

    /* Only TCP is worth opening the arena for. */
    if (connection && (arena.control || is_tcp(accepted))) {
        connection->nonblocking = flags & SOCK_NONBLOCK;
        expose(connection, CONNECTION, 0);
    }
    if (kind_of(fd) == PRIVATE && descriptors[fd].acceptor == &self) {
        descriptors[fd].nonblocking = is_nonblocking(fd);
        descriptors[fd].accept_flags = flags;
        expose(&descriptors[fd], LISTENER, flags);
    }
    return accepted;
}

EXPORT int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
    return ANSWER(accept_from_ring(fd, address.__sockaddr__, length, flags),
                  accept_by_trapping(fd, address.__sockaddr__, length, flags));
}

EXPORT int accept(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
    return accept4(fd, address, length, 0);
}

EXPORT int socket(int domain, int type, int protocol)
{
    int fd = LIBC(socket)(domain, type, protocol);

    if (fd >= 0 && (domain == AF_INET || domain == AF_INET6) &&
        (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
        (!protocol || protocol == IPPROTO_TCP)) {
        LOCK_SCOPE;
        adopt(fd, PRIVATE);
    }
    return fd;
}

EXPORT int listen(int fd, int backlog)
{
    int result = LIBC(listen)(fd, backlog);

    /* Now, since a server may chroot before it accepts. */
    if (!result && kind_of(fd) == PRIVATE) {
        LOCK_SCOPE;
        open_arena();
    }
    return result;
}

EXPORT int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    if (kind_of(fd) != PRIVATE)
        fall_back_fd(fd);
    int result = LIBC(connect)(fd, address, length);

    if (!result && kind_of(fd) == PRIVATE) {
        LOCK_SCOPE;
        descriptors[fd].nonblocking = is_nonblocking(fd);
        expose(&descriptors[fd], CONNECTION, 0);
    }
    return result;
}
