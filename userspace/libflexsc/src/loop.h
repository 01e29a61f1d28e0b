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
    FLEXSC__DEFERRED,   /* the same, among the deferred calls */
    FLEXSC__WITHDRAWN,  /* cancelled in either; its handler has yet to run */
};

/* flexsc_event.kind_. From 1 to FLEXSC_MAX_STEPS, it is the steps that are left, from extra_ on. */
enum {
    FLEXSC__PLAIN,
    FLEXSC__PICKING = FLEXSC_MAX_STEPS + 1, /* extra_ is its buffer, or NULL */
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

/* Calls that found no syscall thread or no buffer. */
struct flexsc__deferred {
    struct flexsc__backlog calls;
    struct flexsc_timer timer;
    uint64_t delay_ns, last_retry;
};

/* The buffers that the kernel can pick from. */
struct flexsc__stock {
    struct flexsc_buffers source;
    uint32_t tail;
    uint32_t count, wanted; /* offered, and not yet seen in a completion */
    bool was_full;
};

struct flexsc__loop {
    struct flexsc__core core;
    struct flexsc_event **events; /* by entry */
    struct flexsc__backlog backlog;
    struct flexsc__deferred deferred;
    struct flexsc__stock stock;
    struct flexsc__timers timers;
    int fd; /* or -1 until it is asked for */
    bool dispatching;
    bool stopped;
};

extern __thread struct flexsc__loop *flexsc__loop __attribute__((tls_model("initial-exec")));

static inline void flexsc__note_posted(struct flexsc__loop *loop, struct flexsc_event *event,
                                       uint32_t index)
{
    loop->events[index] = event;
    if (event) {
        event->state_ = FLEXSC__POSTED;
        event->slot_ = index;
    }
}

/* A new call never overtakes the backlog. */
static inline bool flexsc__has_room(const struct flexsc__loop *loop)
{
    return loop->core.nr_free && loop->backlog.head == loop->backlog.tail;
}

static inline int flexsc__check_idle(const struct flexsc__loop *loop,
                                     const struct flexsc_event *event)
{
    if (!loop)
        return -ENXIO;
    return event && event->state_ != FLEXSC__IDLE ? -EBUSY : 0;
}

static inline void flexsc__finish(struct flexsc_event *event, long result, unsigned outcome)
{
    event->state_ = FLEXSC__IDLE;
    event->ret = result;
    event->cancelled = outcome & FLEXSC_OUTCOME_CANCELLED;
    event->executed = !(outcome & FLEXSC_OUTCOME_NOT_EXECUTED);
    if (event->handler)
        event->handler(event);
}

#define FLEXSC__NEVER_BEGUN (FLEXSC_OUTCOME_NOT_EXECUTED | FLEXSC_OUTCOME_CANCELLED)

/* backlog.c. A chain's call is not looked at. */
int flexsc__backlog_add(struct flexsc__loop *loop, struct flexsc_event *event,
                        const struct flexsc__call *call);
int flexsc__defer(struct flexsc__loop *loop, struct flexsc_event *event,
                  const struct flexsc__call *call);
int flexsc__withdraw(struct flexsc__loop *loop, struct flexsc_event *event);
void flexsc__backlog_post(struct flexsc__loop *loop);
void flexsc__backlog_free(struct flexsc__backlog *backlog);

/* buffers.c and chains.c. Posting needs a free entry. */
int flexsc__post_picking(struct flexsc__loop *loop, struct flexsc_event *event,
                         const struct flexsc__call *call);
void flexsc__picking_done(struct flexsc__loop *loop, struct flexsc_event *event,
                          struct flexsc_entry *entry);
void flexsc__finish_picking(struct flexsc__loop *loop, struct flexsc_event *event, long result,
                            unsigned outcome);
void flexsc__restock(struct flexsc__loop *loop);
void flexsc__return_stock(struct flexsc__loop *loop);
void flexsc__post_chain(struct flexsc__loop *loop, struct flexsc_event *event);
void flexsc__chain_done(struct flexsc__loop *loop, struct flexsc_event *event);
void flexsc__end_chain(struct flexsc_event *event, long result, unsigned outcome);

/* loop.c */
struct flexsc__call flexsc__call_of(const struct flexsc_entry *entry);
/* Returns false if the call has been deferred. Otherwise `entry` holds its last word. */
bool flexsc__resolve(struct flexsc__loop *loop, struct flexsc_event *event,
                     struct flexsc_entry *entry);

/* timers.c */
uint64_t flexsc__now(void);
/* Returns NULL if no timer is running. */
const struct timespec *flexsc__next_deadline(const struct flexsc__timers *timers,
                                             struct timespec *deadline);
/* Stops and returns a timer that was due before `now`, or returns NULL. */
struct flexsc_timer *flexsc__take_due(struct flexsc__timers *timers, uint64_t now);
void flexsc__timers_free(struct flexsc__timers *timers);

#endif
