// SPDX-License-Identifier: MIT
/*
 * An open-loop load. Prints one line of JSON.
 *
 *     openload ADDRESS PORT CONNECTIONS RATE REQUESTS REQUEST REPLY [FIRST COUNT]
 *
 * Requests fall due at random, RATE a second, whether or not the server keeps up. Each is timed
 * from then, so a wait for a free connection counts. Every reply must begin with REPLY, and be as
 * long as the first. It stops after REQUESTS, or at SIGINT. The percentiles are of COUNT requests
 * from FIRST on, or else of all but the first tenth.
 */
#include <err.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#include "client.h"

enum {
    MAX_EVENTS = 256,
    /* The first reply is over when nothing more has come for this long. */
    QUIET_MS = 20,
};

struct connection {
    int fd;
    long number; /* of its request */
    size_t received;
    double due;
    struct connection *next_free;
};

static struct text request, reply;
static size_t reply_bytes;
static char data[1 << 16];
/* Free connections are used in turn, as independent clients would be. */
static struct connection *first_free, **last_free = &first_free;
static long first_timed, nr_timed, nr_done;
static float *latencies;
static volatile sig_atomic_t is_stopped;

static void stop(int signal)
{
    is_stopped = signal;
}

static void release(struct connection *c)
{
    c->next_free = NULL;
    *last_free = c;
    last_free = &c->next_free;
}

static void begin(long number, double due)
{
    struct connection *c = first_free;

    if (!(first_free = c->next_free))
        last_free = &first_free;
    *c = (struct connection){.fd = c->fd, .number = number, .due = due};
    send_text(c->fd, &request);
}

static void receive(struct connection *c)
{
    size_t count = receive_some(c->fd, data, sizeof(data));
    size_t known = reply.size > c->received ? reply.size - c->received : 0;

    if (known && memcmp(data, reply.data + c->received, known < count ? known : count) != 0)
        errx(1, "the server gave a wrong reply");
    c->received += count;
    if (reply_bytes && c->received > reply_bytes)
        errx(1, "a reply was longer than the first");
}

static void learn_length(struct connection *c)
{
    send_text(c->fd, &request);
    do
        receive(c);
    while (c->received < reply.size || poll(&(struct pollfd){c->fd, POLLIN, 0}, 1, QUIET_MS) > 0);
    reply_bytes = c->received;
}

static void take_replies(int epoll, double seconds)
{
    static struct epoll_event events[MAX_EVENTS];
    struct timespec limit = {(time_t)seconds, (long)(1e9 * fmod(seconds, 1))};

    for (int i = 0, ready = epoll_pwait2(epoll, events, MAX_EVENTS, &limit, NULL); i < ready; i++) {
        struct connection *c = events[i].data.ptr;

        receive(c);
        if (c->received < reply_bytes)
            continue;
        if (c->number >= first_timed && c->number < first_timed + nr_timed)
            latencies[c->number - first_timed] = (float)(1e6 * (now() - c->due));
        nr_done++;
        release(c);
    }
}

static void load(int epoll, double rate, long requests)
{
    double start = now(), due = start;
    long begun = 0;

    while (nr_done < begun || (begun < requests && !is_stopped)) {
        bool may_begin = first_free && begun < requests && !is_stopped;
        double time = now();

        if (!may_begin || due > time) {
            take_replies(epoll, may_begin ? due - time : 1);
            continue;
        }
        /* During the warm-up no backlog builds up, so it cannot count against the server later. */
        due = begun <= first_timed ? fmax(due, time - 1 / rate) : due;
        begin(begun++, due);
        due -= log(1 - drand48()) / rate;
    }
    if (nr_done < first_timed + nr_timed)
        errx(1, "it was stopped before the last request that it should time");
    report(nr_done, now() - start, "open_loop", latencies, nr_timed);
}

int main(int argc, char **argv)
{
    if (argc != 8 && argc != 10)
        errx(2, "usage: openload ADDRESS PORT CONNECTIONS RATE REQUESTS REQUEST REPLY "
                "[FIRST COUNT]");
    long count = positive(argv[3]), rate = positive(argv[4]), requests = positive(argv[5]);
    struct connection *connections = checked(calloc(count, sizeof(*connections)));
    int epoll = epoll_create1(0);

    request = (struct text){argv[6], strlen(argv[6])};
    reply = (struct text){argv[7], strlen(argv[7])};
    first_timed = argc > 8 ? positive(argv[8]) : requests / 10;
    nr_timed = argc > 8 ? positive(argv[9]) : requests - first_timed;
    latencies = checked(calloc(nr_timed, sizeof(float)));
    prctl(PR_SET_TIMERSLACK, 1);
    signal(SIGINT, stop);

    for (struct connection *c = connections; c < connections + count; c++) {
        c->fd = dial(argv[1], argv[2]);
        watch(epoll, c->fd, c);
        release(c);
    }
    learn_length(connections);
    load(epoll, (double)rate, requests);
    free(connections);
    return 0;
}
