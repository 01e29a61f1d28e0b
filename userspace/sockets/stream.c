// SPDX-License-Identifier: MIT
/* Reading and writing a connection's rings. */
#include "sockets.h"

#define RECEIVE_FLAGS \
    (MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC | MSG_WAITALL | MSG_NOSIGNAL | MSG_CMSG_CLOEXEC)
/* MSG_MORE is only a hint, and the pump sends what has gathered in one go anyway. */
#define SEND_FLAGS (MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE)

/* Where the next bytes come from or go to: the program's buffers, or else a file. */
struct cursor {
    const struct iovec *part;
    size_t offset, left;
    int file;
    off_t *position;
};

/* Not MIN(), which would read a ring's position twice. */
static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Has nothing left if the kernel would refuse it. */
static struct cursor over(const struct iovec *parts, size_t count)
{
    struct cursor cursor = {.part = parts};

    for (size_t i = 0; parts && count <= IOV_MAX && i < count; i++) {
        if (parts[i].iov_len > INT_MAX - cursor.left || (parts[i].iov_len && !parts[i].iov_base))
            return (struct cursor){0};
        cursor.left += parts[i].iov_len;
    }
    return cursor;
}

/* The next stretch of the program's buffers. Something must be left. */
static struct iovec next_stretch(struct cursor *cursor, size_t at_most)
{
    for (; cursor->offset == cursor->part->iov_len; cursor->offset = 0)
        cursor->part++;

    struct iovec stretch = {(char *)cursor->part->iov_base + cursor->offset,
                            smaller(cursor->part->iov_len - cursor->offset, at_most)};

    cursor->offset += stretch.iov_len;
    cursor->left -= stretch.iov_len;
    return stretch;
}

static void copy(struct cursor *cursor, uint8_t *ring, uint32_t position, uint32_t length,
                 bool to_ring)
{
    while (length) {
        uint32_t offset = position & (arena.ring_bytes - 1);
        struct iovec stretch = next_stretch(cursor, smaller(length, arena.ring_bytes - offset));

        if (to_ring)
            memcpy(ring + offset, stretch.iov_base, stretch.iov_len);
        else
            memcpy(stretch.iov_base, ring + offset, stretch.iov_len);
        position += stretch.iov_len;
        length -= stretch.iov_len;
    }
}

uint32_t unread_bytes(const struct descriptor *connection)
{
    const struct flexsc_slot *slot = slot_of(connection);

    return LOAD(slot->rx_tail) - slot->rx_head;
}

static uint32_t room(const struct flexsc_slot *slot)
{
    return arena.ring_bytes - (slot->tx_tail - LOAD(slot->tx_head));
}

/* If it has not, the kernel will say when that may have changed. */
static bool has_room(struct flexsc_slot *slot, uint32_t length)
{
    if (room(slot) >= length)
        return true;
    EXCHANGE(slot->wants_room, 1);
    return room(slot) >= length;
}

uint32_t stream_readiness(struct descriptor *connection, uint32_t wanted)
{
    const uint32_t readable = POLLIN | POLLRDNORM, writable = POLLOUT | POLLWRNORM;
    struct flexsc_slot *slot = slot_of(connection);
    bool shut_down = slot->requests & FLEXSC_SLOT_SHUTDOWN;
    uint32_t events = 0;

    if (LOAD(slot->flags) & FLEXSC_SLOT_EOF)
        events = readable | POLLRDHUP | (shut_down ? POLLHUP : 0);
    else if (unread_bytes(connection))
        events = readable;
    /* A third, as in TCP. */
    if ((wanted & writable) && (shut_down || has_room(slot, arena.ring_bytes / 3)))
        events |= writable;
    return events & (wanted | POLLHUP);
}

static long read_ring(struct descriptor *connection, struct cursor *cursor, int flags)
{
    struct flexsc_slot *slot = slot_of(connection);
    /* First, or the end could be seen before the last bytes. */
    bool ended = LOAD(slot->flags) & FLEXSC_SLOT_EOF;
    uint32_t length = smaller(unread_bytes(connection), cursor->left);

    if (length < cursor->left && !ended &&
        ((flags & MSG_WAITALL) || ((flags & MSG_PEEK) && length == arena.ring_bytes)))
        return UNSERVED;
    if (!length)
        return ended ? 0 : -EAGAIN;
    /* On TCP, MSG_TRUNC discards. */
    if (!(flags & MSG_TRUNC))
        copy(cursor, receive_ring(connection), slot->rx_head, length, false);
    if (!(flags & MSG_PEEK)) {
        STORE(slot->rx_head, slot->rx_head + length);
        ring_doorbell(connection->slot);
    }
    return length;
}

static long read_file(struct cursor *cursor, uint8_t *ring, uint32_t position, uint32_t length)
{
    uint32_t offset = position & (arena.ring_bytes - 1);
    uint32_t first = smaller(length, arena.ring_bytes - offset);
    struct iovec parts[] = {{ring + offset, first}, {ring, length - first}};
    long result = RAW(SYS_preadv, cursor->file, parts, 2, *cursor->position);

    if (result < 0)
        return UNSERVED;
    *cursor->position += result;
    cursor->left = result < length ? 0 : cursor->left - result;
    return result;
}

static long write_ring(struct descriptor *connection, struct cursor *cursor)
{
    struct flexsc_slot *slot = slot_of(connection);
    uint8_t *ring = receive_ring(connection) + arena.ring_bytes;

    if (slot->requests)
        return UNSERVED;
    if (!has_room(slot, 1))
        return -EAGAIN;
    long length = smaller(room(slot), cursor->left);

    if (cursor->position)
        length = read_file(cursor, ring, slot->tx_tail, length);
    else
        copy(cursor, ring, slot->tx_tail, length, true);
    if (length > 0) {
        /* A short write promises an edge, as a failed one does. */
        if (cursor->left)
            STORE(slot->wants_room, 1);
        STORE(slot->tx_tail, slot->tx_tail + length);
        ring_doorbell(connection->slot);
    }
    return length;
}

/* One pass over a ring, after as much waiting as it takes. */
static long transfer(int fd, struct cursor *cursor, int flags, bool sending, struct waiter *waiter)
{
    uint32_t serial = descriptors[fd].serial;

    for (bool waited = false;; waited = true) {
        if (waiter)
            prepare(waiter);
        struct descriptor *connection = look_up(fd);

        if (connection->kind == CLOSING || (waited && connection->serial != serial))
            return -EBADF;
        if (connection->kind != CONNECTION)
            return UNSERVED;

        long result = UNSERVED;

        if (cursor->left && !(flags & ~(sending ? SEND_FLAGS : RECEIVE_FLAGS)))
            result =
                sending ? write_ring(connection, cursor) : read_ring(connection, cursor, flags);
        if (result == UNSERVED)
            fall_back(connection);
        if (result != -EAGAIN || !waiter || (result = doze(waiter, NULL, 0)))
            return result;
    }
}

static struct waiter *waiter_for(int fd, int flags, struct waiter *waiter)
{
    if (descriptors[fd].nonblocking || (flags & MSG_DONTWAIT))
        return NULL;
    *waiter = new_waiter(NULL, NULL, true);
    return waiter;
}

long receive(int fd, const struct iovec *parts, size_t count, int flags)
{
    if (kind_of(fd) < CONNECTION)
        return UNSERVED;
    LOCK_SCOPE;
    struct cursor cursor = over(parts, count);
    struct waiter waiter;
    long result = transfer(fd, &cursor, flags, false, waiter_for(fd, flags, &waiter));

    return result == UNSERVED ? result : served(result);
}

/* The rest of a blocking write whose socket has become plain. Returns how much it sent. */
static long send_plainly(int fd, struct cursor *cursor)
{
    struct pollfd state = {.fd = fd};
    long sent = 0;

    /* An error is left for the next call, as TCP leaves it. */
    while (cursor->left && !RAW(SYS_poll, &state, 1, 0)) {
        struct iovec stretch = {.iov_len = cursor->left};
        long result;

        if (cursor->position) {
            result = LIBC(sendfile)(fd, cursor->file, cursor->position, cursor->left);
            cursor->left = 0;
        } else {
            stretch = next_stretch(cursor, cursor->left);
            result = LIBC(send)(fd, stretch.iov_base, stretch.iov_len, MSG_NOSIGNAL);
        }
        sent += result > 0 ? result : 0;
        if (result != (long)stretch.iov_len)
            break;
    }
    return sent;
}

static long send_all(int fd, struct cursor cursor, int flags)
{
    struct waiter storage;
    long sent = 0, result;

    lock();
    struct waiter *waiter = waiter_for(fd, flags, &storage);

    while ((result = transfer(fd, &cursor, flags, true, waiter)) >= 0) {
        sent += result;
        if (!cursor.left || !waiter)
            break;
        /* Once it has sent something, any handler ends it. */
        waiter->restarts = false;
    }
    totals.served += sent || result != UNSERVED;
    unlock();

    if (sent && result == UNSERVED)
        sent += send_plainly(fd, &cursor);
    return sent ? sent : result;
}

long transmit(int fd, const struct iovec *parts, size_t count, int flags)
{
    return kind_of(fd) < CONNECTION ? UNSERVED : send_all(fd, over(parts, count), flags);
}

long transmit_file(int fd, int file, off_t *offset, size_t length)
{
    struct cursor cursor = {.left = offset ? smaller(length, INT_MAX) : 0, .file = file};

    cursor.position = offset;
    return kind_of(fd) < CONNECTION ? UNSERVED : send_all(fd, cursor, 0);
}
