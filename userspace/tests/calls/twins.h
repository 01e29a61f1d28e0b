/* SPDX-License-Identifier: MIT */
/* Two identical files. The calls on one trap, and the same calls on the other are posted. */
#ifndef TWINS_H
#define TWINS_H

#include <stdalign.h>
#include <sys/epoll.h>

#include "../support/network.h"
#include "calls.h"

enum {
    TRAPPED,
    POSTED,
    MAX_CALLS = 4,
    MAX_LENGTH = 6000,
    CONTENT_BYTES = 5 * PAGE,
};

/* All that a step can produce. It has to be the same for both twins. */
struct outcome {
    alignas(PAGE) char data[MAX_LENGTH];
    long results[MAX_CALLS], signals;
    off_t offset, position, source_position;
    socklen_t address_length;
    struct epoll_event event;
    int message_flags, events;
};

struct twin {
    struct outcome outcome;
    int fd;
    int peer;   /* the other end, another name for the file, or -1 */
    int source; /* for sendfile() */
    int epoll;  /* it watches `fd`, if epoll can */

    /* The step's calls, and what they point to. They make one chain. */
    struct flexsc__call calls[MAX_CALLS];
    long lengths[MAX_CALLS]; /* a result below this ends the chain */
    size_t nr_calls;
    struct iovec parts[2];
    struct msghdr message;
    struct pollfd polled;
    struct sockaddr_storage address;
};

struct kind {
    const char *name;
    void (*open)(const struct kind *kind, int fds[2], uint64_t *random);
    int family, type;
    const char *path;
};

/* kinds.c */
extern char content[CONTENT_BYTES];
void make_samples(void);
/* Both twins get the same `random`. Returns the kind of file that it drew. */
const struct kind *open_twin(struct twin *twin, uint64_t random);
void close_twin(struct twin *twin);
/* A mapping of `content` that is not in memory. */
const char *cold_content(void);
void evict(int fd);
/* Has the peer end a wait to receive `length` bytes, or to accept. Returns false if it cannot. */
bool feed(const struct kind *kind, struct twin *twin, size_t length);

/* draws.c. Fills in the twin's calls, and returns their name. A shutdown may follow a late send. */
const char *draw_calls(const struct kind *kind, struct twin *twin, uint64_t random, bool is_late);
size_t draw_length(uint64_t *random);

#endif
