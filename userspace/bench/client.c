// SPDX-License-Identifier: MIT
#include "client.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void *checked(void *memory)
{
    if (!memory)
        err(1, "cannot allocate");
    return memory;
}

long positive(const char *word)
{
    char *end;
    long number = strtol(word, &end, 10);

    if (*end || number <= 0)
        errx(2, "'%s' is not a whole number above 0", word);
    return number;
}

int dial(const char *address, const char *port)
{
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(positive(port))};
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

    if (inet_pton(AF_INET, address, &server.sin_addr) != 1)
        errx(2, "'%s' is not an IPv4 address", address);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
        connect(fd, (struct sockaddr *)&server, sizeof(server)))
        err(1, "cannot connect");
    return fd;
}

void watch(int epoll, int fd, void *connection)
{
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = connection}}))
        err(1, "epoll");
}

void send_text(int fd, const struct text *text)
{
    if (write(fd, text->data, text->size) != (ssize_t)text->size)
        err(1, "write");
}

size_t receive_some(int fd, char *data, size_t size)
{
    ssize_t count = read(fd, data, size);

    if (count <= 0)
        errx(1, "the server closed a connection");
    return count;
}

static int by_value(const void *left, const void *right)
{
    return (*(const float *)left > *(const float *)right) -
           (*(const float *)left < *(const float *)right);
}

void report(long ops, double seconds, const char *kind, float *latencies, long count)
{
    qsort(latencies, count, sizeof(float), by_value);
    printf("{\"ops\": %ld, \"ops_per_s\": %f, \"%s_p50_us\": %f, \"%s_p99_us\": %f}\n", ops,
           (double)ops / seconds, kind, latencies[count / 2], kind, latencies[count * 99 / 100]);
}
