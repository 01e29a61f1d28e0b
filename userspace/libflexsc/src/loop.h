/* SPDX-License-Identifier: MIT */
/* One thread's event loop. */
#ifndef FLEXSC_LOOP_H
#define FLEXSC_LOOP_H

#include "core.h"

/* flexsc_event.state_ */
enum {
    FLEXSC__IDLE,
    FLEXSC__POSTED,     /* slot_ is its entry */
    FLEXSC__CANCELLING, /* the same, and the kernel has been told */
    FLEXSC__BACKLOGGED, /* slot_ is its position in the backlog */
    FLEXSC__WITHDRAWN,  /* cancelled in the backlog; its handler has yet to run */
};

struct flexsc__waiting {
    struct flexsc__call call;
    struct flexsc_event *event;
    bool withdrawn;
};

/* Calls that found the pages full, oldest first. It grows, and is never shrunk. */
struct flexsc__backlog {
    struct flexsc__waiting *ring;
    uint32_t size, head, tail;
    struct flexsc_event *withdrawn;
};

/* A binary heap by deadline. It starts at 1, so that position 0 can mean "stopped". */
struct flexsc__timers {
    struct flexsc_timer **heap;
    size_t count, size;
};

struct flexsc__loop {
    struct flexsc__core core;
    struct flexsc_event **events; /* by entry */
    struct flexsc__backlog backlog;
    struct flexsc__timers timers;
    bool dispatching;
    bool stopped;
};

extern __thread struct flexsc__loop *flexsc__loop __attribute__((tls_model("initial-exec")));

static inline void flexsc__post_now(struct flexsc__loop *loop, struct flexsc_event *event,
                                    const struct flexsc__call *call)
{
    uint32_t index = flexsc__submit(&loop->core, call);

    loop->events[index] = event;
    if (event) {
        event->state_ = FLEXSC__POSTED;
        event->slot_ = index;
    }
}

/* backlog.c */
int flexsc__backlog_add(struct flexsc__backlog *backlog, struct flexsc_event *event,
                        const struct flexsc__call *call);
int flexsc__backlog_withdraw(struct flexsc__backlog *backlog, struct flexsc_event *event);
void flexsc__backlog_post(struct flexsc__loop *loop);
void flexsc__backlog_free(struct flexsc__backlog *backlog);

/* timers.c */
uint64_t flexsc__now(void);
/* Returns NULL if no timer is running. */
const struct timespec *flexsc__next_deadline(const struct flexsc__timers *timers,
                                             struct timespec *deadline);
/* Stops and returns a timer that was due before `now`, or returns NULL. */
struct flexsc_timer *flexsc__take_due(struct flexsc__timers *timers, uint64_t now);
void flexsc__timers_free(struct flexsc__timers *timers);

#endif
