// SPDX-License-Identifier: MIT
#include <sys/param.h>

#include "sockets.h"

struct pair new_pair(void)
{
    int fds[2];

    tcp_pair(fds);
    return (struct pair){fds[0], fds[1]};
}

void report_by_epoll(int fd)
{
    int epoll = (int)OK(epoll_create1(EPOLL_CLOEXEC));
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT};

    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
    EQUAL(epoll_wait(epoll, &event, 1, -1), 1);
    OK(close(epoll));
}

void borrow(int fd)
{
    long before = counter("sockets_exposed");

    report_by_epoll(fd);
    COMPARE(counter("sockets_exposed"), >, before);
}

void use_half(struct pair pair)
{
    send_text(pair.peer, "onetwo");
    await_events(pair.ours, POLLIN);
    borrow(pair.ours);
    expect_text(pair.ours, "one");
    send_text(pair.ours, "parent");
}

struct pair half_used_pair(void)
{
    struct pair pair = new_pair();

    use_half(pair);
    return pair;
}

int pass_to_self(int fd)
{
    char byte = 0;
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    int ends[2];

    memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    OK(sendmsg(ends[0], &message, 0));
    OK(recvmsg(ends[1], &message, 0));
    memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
    OK(close(ends[0]));
    OK(close(ends[1]));
    return fd;
}

static long traps(void)
{
    long total = 0;

    for (char *at = (char *)read_file("/proc/testbed/traps"); (at = strchr(at, ' '));)
        total += strtol(at, &at, 10);
    return total;
}

long traps_of(long nr)
{
    for (char *at = (char *)read_file("/proc/testbed/traps"); *at; at++) {
        long number = strtol(at, &at, 10), count = strtol(at, &at, 10);

        if (number == nr)
            return count;
    }
    return 0;
}

long traps_in(void (*body)(void))
{
    write_file("/proc/testbed/traps", "1");
    long first = traps(), second = traps();

    body();
    return traps() - second - (second - first);
}

void send_text(int fd, const char *text)
{
    EQUAL(write(fd, text, strlen(text)), strlen(text));
}

void expect_text(int fd, const char *text)
{
    char got[64] = "";

    for (size_t length = 0; length < strlen(text);) {
        long more = OK(read(fd, got + length, strlen(text) - length));

        CHECK(more);
        length += more;
    }
    if (strcmp(got, text) != 0)
        FAIL("read \"%s\" in place of \"%s\"", got, text);
}

void fill(char *buffer, size_t from, size_t length)
{
    for (size_t i = from; i < from + length; i++)
        *buffer++ = (char)(i + i / 251 + i / 65521);
}

void expect_stream(int fd, size_t from, size_t length)
{
    char got[5000], wanted[sizeof(got)];

    for (size_t end = from + length; from < end;) {
        long more = OK(read(fd, got, MIN(sizeof(got), end - from)));

        fill(wanted, from, more);
        if (!more || memcmp(got, wanted, more) != 0)
            FAIL("the stream %s at byte %zu of %zu", more ? "is wrong" : "ends", from, end);
        from += more;
    }
}

size_t stuff(int fd)
{
    int epoll = (int)OK(epoll_create1(EPOLL_CLOEXEC));
    struct epoll_event event = {.events = EPOLLOUT};
    char chunk[ROOM - 96];
    size_t total = 0;

    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
    /* The buffers are small, so that they fill soon, and fixed, so that they stay full. */
    OK(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){4 * ROOM}, sizeof(int)));
    do {
        for (long sent = 0; sent >= 0; total += MAX(sent, 0)) {
            epoll_wait(epoll, &event, 1, 0);
            fill(chunk, total, sizeof(chunk));
            sent = send(fd, chunk, sizeof(chunk), MSG_DONTWAIT);
        }
        EQUAL(errno, EAGAIN);
    } while (OK(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 100)));
    OK(close(epoll));
    return total;
}

void await_events(int fd, short events)
{
    struct pollfd one = {fd, events, 0};

    EVENTUALLY(OK(poll(&one, 1, -1)) && (one.revents & events) == events);
}
