// SPDX-License-Identifier: MIT
/*
 * Pipelined gets for memcached, which memcaslap cannot make. Prints one line of JSON.
 *
 *     pipeload ADDRESS PORT CONNECTIONS DEPTH BURSTS SECONDS
 *
 * Each connection writes a burst of DEPTH gets, and checks every byte of the replies before it
 * writes the next. It stops after BURSTS in all, or after SECONDS.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client.h"

enum {
    VALUE_BYTES = 100,
    /* A burst then fits in any socket, so writing it never waits for the replies. */
    MAX_DEPTH = 1000,
    MAX_EVENTS = 256,
};

struct connection {
    int fd;
    size_t received;
    double sent_at;
};

static struct text sets, burst, replies;
static const char *address, *port;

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

static void store_values(void)
{
    char answer[sizeof("STORED\r\n")] = "";
    int fd = dial(address, port);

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
    size_t count = receive_some(c->fd, data, sizeof(data));

    if (c->received + count > replies.size || memcmp(data, replies.data + c->received, count) != 0)
        errx(1, "the server gave a wrong reply");
    c->received += count;
    return c->received == replies.size;
}

static void load(struct connection *connections, long count, long bursts, double seconds)
{
    static struct epoll_event events[MAX_EVENTS];
    float *latencies = checked(calloc(bursts, sizeof(float)));
    int epoll = epoll_create1(0);
    long begun = 0, done = 0;

    for (struct connection *c = connections; c < connections + count; c++) {
        c->fd = dial(address, port);
        watch(epoll, c->fd, c);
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
    report(done, now() - start, "latency", latencies, done);
    free(latencies);
}

int main(int argc, char **argv)
{
    if (argc != 7 || positive(argv[4]) > MAX_DEPTH)
        errx(2,
             "usage: pipeload ADDRESS PORT CONNECTIONS DEPTH BURSTS SECONDS, with DEPTH up to %d",
             MAX_DEPTH);
    long count = positive(argv[3]), bursts = positive(argv[5]), seconds = positive(argv[6]);
    struct connection *connections = checked(calloc(count, sizeof(*connections)));

    address = argv[1];
    port = argv[2];
    compose(positive(argv[4]));
    store_values();
    load(connections, count, bursts, (double)seconds);
    free(connections);
    return 0;
}
