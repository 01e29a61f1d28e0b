// SPDX-License-Identifier: MIT
/*
 * Pipelined gets for memcached, which memcaslap cannot make. Prints one line of JSON.
 *
 *     pipeload ADDRESS PORT CONNECTIONS DEPTH BURSTS SECONDS
 *
 * Each connection writes a burst of DEPTH gets, and checks every byte of the replies before it
 * writes the next. It stops after BURSTS in all, or after SECONDS.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum {
    VALUE_BYTES = 100,
    /* A burst then fits in any socket, so writing it never waits for the replies. */
    MAX_DEPTH = 1000,
    MAX_EVENTS = 256,
};

struct text {
    char *data;
    size_t size;
};

struct connection {
    int fd;
    size_t received;
    double sent_at;
};

static struct text sets, burst, replies;
static struct sockaddr_in server = {.sin_family = AF_INET};

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void *checked(void *memory)
{
    if (!memory)
        err(1, "cannot allocate");
    return memory;
}

static void compose(long depth)
{
    FILE *set = checked(open_memstream(&sets.data, &sets.size));
    FILE *get = checked(open_memstream(&burst.data, &burst.size));
    FILE *reply = checked(open_memstream(&replies.data, &replies.size));

    for (long key = 0; key < depth; key++) {
        fprintf(set, "set key%ld 0 0 %d%s\r\n%0*ld\r\n", key, VALUE_BYTES,
                key + 1 < depth ? " noreply" : "", VALUE_BYTES, key);
        fprintf(get, "get key%ld\r\n", key);
        fprintf(reply, "VALUE key%ld 0 %d\r\n%0*ld\r\nEND\r\n", key, VALUE_BYTES, VALUE_BYTES, key);
    }
    if (fclose(set) || fclose(get) || fclose(reply))
        err(1, "cannot allocate");
}

static int dial(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
        connect(fd, (struct sockaddr *)&server, sizeof(server)))
        err(1, "cannot connect");
    return fd;
}

static void send_text(int fd, const struct text *text)
{
    if (write(fd, text->data, text->size) != (ssize_t)text->size)
        err(1, "write");
}

static void store_values(void)
{
    char answer[sizeof("STORED\r\n")] = "";
    int fd = dial();

    send_text(fd, &sets);
    if (recv(fd, answer, sizeof(answer) - 1, MSG_WAITALL) < 0 || strcmp(answer, "STORED\r\n") != 0)
        errx(1, "the server did not store the values");
    close(fd);
}

static void begin_burst(struct connection *c)
{
    c->received = 0;
    c->sent_at = now();
    send_text(c->fd, &burst);
}

/* Returns whether that was the end of the burst's replies. */
static int receive(struct connection *c)
{
    static char data[1 << 16];
    ssize_t count = read(c->fd, data, sizeof(data));

    if (count <= 0)
        errx(1, "the server closed a connection");
    if (c->received + count > replies.size || memcmp(data, replies.data + c->received, count) != 0)
        errx(1, "the server gave a wrong reply");
    c->received += count;
    return c->received == replies.size;
}

static int by_value(const void *left, const void *right)
{
    return (*(const float *)left > *(const float *)right) -
           (*(const float *)left < *(const float *)right);
}

static void load(struct connection *connections, long count, long bursts, double seconds)
{
    static struct epoll_event events[MAX_EVENTS];
    float *latencies = checked(calloc(bursts, sizeof(float)));
    int epoll = epoll_create1(0);
    long begun = 0, done = 0;

    for (struct connection *c = connections; c < connections + count; c++) {
        c->fd = dial();
        if (epoll_ctl(epoll, EPOLL_CTL_ADD, c->fd, &(struct epoll_event){EPOLLIN, {.ptr = c}}))
            err(1, "epoll");
    }

    double start = now();

    for (; begun < count && begun < bursts; begun++)
        begin_burst(&connections[begun]);
    while (done < begun) {
        for (int i = 0, ready = epoll_wait(epoll, events, MAX_EVENTS, -1); i < ready; i++) {
            struct connection *c = events[i].data.ptr;

            if (!receive(c))
                continue;

            double time = now();

            latencies[done++] = (float)(1e6 * (time - c->sent_at));
            if (begun < bursts && time - start < seconds) {
                begun++;
                begin_burst(c);
            }
        }
    }

    double elapsed = now() - start;

    qsort(latencies, done, sizeof(float), by_value);
    printf("{\"ops\": %ld, \"ops_per_s\": %f, \"latency_p50_us\": %f, \"latency_p99_us\": %f}\n",
           done, (double)done / elapsed, latencies[done / 2], latencies[done * 99 / 100]);
    free(latencies);
}

int main(int argc, char **argv)
{
    enum {
        PORT = 2,
        CONNECTIONS,
        DEPTH,
        BURSTS,
        SECONDS,
        WORDS
    };
    long numbers[WORDS] = {0};
    int usable = argc == WORDS && inet_pton(AF_INET, argv[1], &server.sin_addr) == 1;

    for (int i = PORT; usable && i < WORDS; i++) {
        numbers[i] = strtol(argv[i], NULL, 10);
        usable = numbers[i] > 0;
    }
    if (!usable || numbers[DEPTH] > MAX_DEPTH)
        errx(2,
             "usage: pipeload ADDRESS PORT CONNECTIONS DEPTH BURSTS SECONDS, with DEPTH up to %d",
             MAX_DEPTH);
    server.sin_port = htons(numbers[PORT]);
    compose(numbers[DEPTH]);
    store_values();

    struct connection *connections = checked(calloc(numbers[CONNECTIONS], sizeof(*connections)));

    load(connections, numbers[CONNECTIONS], numbers[BURSTS], (double)numbers[SECONDS]);
    free(connections);
    return 0;
}
