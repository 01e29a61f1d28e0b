// SPDX-License-Identifier: MIT
/* Draws a call, with its flags and buffers. It need not suit the file, since errors count too. */
#include "twins.h"

#define NOWHERE ((char *)8)
#define DRAWN(twin, ...) ((twin)->calls[(twin)->nr_calls++] = *CALL(__VA_ARGS__), #__VA_ARGS__)

size_t draw_length(uint64_t *random)
{
    static const size_t edges[] = {0, 1, 8, 8, 512, PAGE};
    uint32_t choice = below(random, 3);

    return choice ? 1 + below(random, choice == 1 ? 40 : MAX_LENGTH)
                  : edges[below(random, LENGTH(edges))];
}

/* Each flag comes in one draw out of `odds`. */
static int draw_flags(uint64_t *random, int flags, int odds)
{
    int drawn = 0;

    for (; flags; flags &= flags - 1)
        drawn |= below(random, odds) ? 0 : flags & -flags;
    return drawn;
}

static off_t draw_offset(uint64_t *random)
{
    uint32_t choice = below(random, 16);

    return choice == 0 ? -1 : choice < 6 ? PAGE * below(random, 7) : below(random, CONTENT_BYTES);
}

static void describe_buffer(struct twin *twin, const char *buffer, size_t length)
{
    twin->parts[0] = (struct iovec){(void *)buffer, length / 3};
    twin->parts[1] = (struct iovec){(void *)(buffer + length / 3), length - length / 3};
    twin->message = (struct msghdr){.msg_iov = twin->parts, .msg_iovlen = 2};
}

static const char *draw_receive(struct twin *twin, uint64_t *random)
{
    char *to = below(random, 24) ? twin->outcome.data : NOWHERE;
    size_t length = draw_length(random);
    int fd = twin->fd;
    int flags = draw_flags(random, MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC | MSG_WAITALL, 5) |
                draw_flags(random, MSG_OOB | MSG_ERRQUEUE | MSG_CMSG_CLOEXEC, 12);
    void *address = below(random, 2) ? &twin->address : NULL;

    describe_buffer(twin, to, length);
    twin->message.msg_name = address;
    twin->message.msg_namelen = twin->outcome.address_length = sizeof(twin->address);
    switch (below(random, 8)) {
    case 0:
        return DRAWN(twin, read, fd, to, length);
    case 1:
        return DRAWN(twin, readv, fd, twin->parts, 2);
    case 2:
        return DRAWN(twin, pread64, fd, to, length, draw_offset(random));
    case 3:
        return DRAWN(twin, preadv, fd, twin->parts, 2, draw_offset(random));
    case 4:
    case 5:
        return DRAWN(twin, recvmsg, fd, &twin->message, flags);
    default:
        return DRAWN(twin, recvfrom, fd, to, length, flags, address, &twin->outcome.address_length);
    }
}

static const char *draw_send(struct twin *twin, uint64_t *random)
{
    uint32_t place = below(random, 24);
    const char *from = place == 0 ? NOWHERE : place < 8 ? cold_content() : twin->outcome.data;
    size_t length = draw_length(random);
    int fd = twin->fd;
    int flags = draw_flags(random, MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE, 3) |
                draw_flags(random, MSG_OOB | MSG_EOR | MSG_DONTROUTE, 16);
    socklen_t size = sizeof(twin->address);
    bool named = !below(random, 4) && !getpeername(fd, (struct sockaddr *)&twin->address, &size);

    memcpy(twin->outcome.data, &content[8 * below(random, 1000)], length);
    describe_buffer(twin, from, length);
    twin->lengths[0] = (long)length;
    twin->message.msg_name = named ? &twin->address : NULL;
    twin->message.msg_namelen = size;
    switch (below(random, 7)) {
    case 0:
        return DRAWN(twin, write, fd, from, length);
    case 1:
        return DRAWN(twin, writev, fd, twin->parts, 2);
    case 2:
        return DRAWN(twin, pwrite64, fd, from, length, draw_offset(random));
    case 3:
    case 4:
        return DRAWN(twin, sendmsg, fd, &twin->message, flags);
    default:
        return DRAWN(twin, sendto, fd, from, length, flags, twin->message.msg_name, size);
    }
}

static const char *draw_sendfile(const struct kind *kind, struct twin *twin, uint64_t *random)
{
    off_t *offset = below(random, 2) ? &twin->outcome.offset : NULL;

    twin->outcome.offset = draw_offset(random);
    if (!below(random, 4))
        evict(twin->source);
    if (kind->type == SOCK_STREAM && !below(random, 3))
        (void)DRAWN(twin, sendto, twin->fd, content, 1 + below(random, 300), MSG_MORE);
    size_t length = draw_length(random);

    twin->lengths[twin->nr_calls] = (long)length;
    return DRAWN(twin, sendfile, twin->fd, twin->source, offset, length);
}

static void draw_ending(struct twin *twin, uint64_t *random)
{
    (void)DRAWN(twin, shutdown, twin->fd, below(random, 8) ? SHUT_WR : below(random, 4));
    if (below(random, 2))
        (void)DRAWN(twin, fcntl, twin->fd, F_GETFD);
}

static const char *draw_query(struct twin *twin, uint64_t *random)
{
    int fd = twin->fd, timeout = below(random, 2) ? 0 : -1;

    twin->polled = (struct pollfd){fd, POLLIN | draw_flags(random, POLLOUT | POLLPRI, 3), 0};
    twin->outcome.address_length = sizeof(int);
    switch (below(random, 6)) {
    case 0:
        return DRAWN(twin, poll, &twin->polled, 1, timeout);
    case 1:
        return DRAWN(twin, epoll_wait, twin->epoll, &twin->outcome.event, 1, timeout);
    case 2:
        return DRAWN(twin, ioctl, fd, FIONREAD, twin->outcome.data);
    case 3:
        return DRAWN(twin, getsockopt, fd, SOL_SOCKET, SO_ERROR, twin->outcome.data,
                     &twin->outcome.address_length);
    case 4:
        return DRAWN(twin, accept4, fd, NULL, NULL, draw_flags(random, SOCK_NONBLOCK, 2));
    default:
        return DRAWN(twin, fcntl, fd, F_GETFL);
    }
}

const char *draw_calls(const struct kind *kind, struct twin *twin, uint64_t random, bool is_late)
{
    uint32_t choice = below(&random, 100);

    if (choice < 30)
        return draw_receive(twin, &random);
    if (choice < 76) {
        const char *name =
            choice < 62 ? draw_send(twin, &random) : draw_sendfile(kind, twin, &random);

        if (is_late && kind->family && below(&random, 4))
            draw_ending(twin, &random);
        return name;
    }
    if (choice < 90)
        return draw_query(twin, &random);
    if (choice == 90)
        return DRAWN(twin, shutdown, twin->fd, below(&random, 3));
    return DRAWN(twin, fcntl, twin->fd, F_SETFL,
                 draw_flags(&random, O_NONBLOCK | O_APPEND, 3) |
                     draw_flags(&random, O_DIRECT | O_NOATIME, 6));
}
