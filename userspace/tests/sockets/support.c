// SPDX-License-Identifier: MIT
#include <sys/param.h>

#include "raw.h"
#include "sockets.h"

static long detached_at_start;

__attribute__((constructor)) static void note_start(void)
{
    detached_at_start = counter("sockets_detached");
}

long fallbacks(void)
{
    return counter("sockets_detached") - detached_at_start;
}

int plain_connect(int listener)
{
    struct sockaddr_in address;
    int fd = (int)RAW(SYS_socket, AF_INET, SOCK_STREAM);

    OK(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    EQUAL(RAW(SYS_connect, fd, &address, sizeof(address)), 0);
    return fd;
}

struct pair plain_pair(void)
{
    int listener = tcp_listener(), peer = plain_connect(listener);
    int ours = (int)RAW(SYS_accept, listener);

    OK(close(listener));
    return (struct pair){ours, peer};
}

struct pair exposed_pair(void)
{
    int listener = tcp_listener(), peer = plain_connect(listener);
    long before = counter("sockets_exposed");
    int ours = (int)OK(accept(listener, NULL, NULL));

    EQUAL(counter("sockets_exposed"), before + 1);
    OK(close(listener));
    return (struct pair){ours, peer};
}

static long traps(void)
{
    long total = 0;

    for (char *at = (char *)read_file("/proc/testbed/traps"); (at = strchr(at, ' '));)
        total += strtol(at, &at, 10);
    return total;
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
    char chunk[7000];
    size_t total = 0;

    /* The buffers are small, so that they fill soon, and fixed, so that they stay full. */
    OK(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){RING}, sizeof(int)));
    do {
        for (long sent = 0; sent >= 0; total += MAX(sent, 0)) {
            fill(chunk, total, sizeof(chunk));
            sent = send(fd, chunk, sizeof(chunk), MSG_DONTWAIT);
        }
        EQUAL(errno, EAGAIN);
    } while (OK(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 100)));
    return total;
}

void await_events(int fd, short events)
{
    struct pollfd one = {fd, events, 0};

    EVENTUALLY(OK(poll(&one, 1, -1)) && (one.revents & events) == events);
}

void reset_by(int peer)
{
    OK(setsockopt(peer, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
    OK(close(peer));
}
