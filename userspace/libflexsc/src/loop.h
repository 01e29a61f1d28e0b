/* SPDX-License-Identifier: MIT */
/* One thread's event loop. */
#ifndef FLEXSC_LOOP_H
#define FLEXSC_LOOP_H

#include <sys/queue.h>

#include "clock.h"
#include "status.h"

/* flexsc_event.state_. While its call is under way, link_ is its timeout, or NULL. */
enum {
    FLEXSC__IDLE,
    FLEXSC__POSTED,     /* slot_ is the index of its entry */
    FLEXSC__CANCELLING, /* as POSTED, and the engine has been told to cancel */
    FLEXSC__BACKLOGGED, /* slot_ is its position in the backlog */
    FLEXSC__DEFERRED,   /* slot_ is its position among the deferred calls */
    FLEXSC__HELD,       /* its handler is due, and link_ is the next such event */
};

/* flexsc_event.kind_ */
enum {
    FLEXSC__PLAIN,
    FLEXSC__CHAIN,   /* extra_ points to its remaining steps, of which there are steps_left_ */
    FLEXSC__PICKING, /* from flexsc_recv_any(): extra_ is its buffer, or NULL */
};

struct flexsc__waiting {
    struct flexsc__call call;
    struct flexsc_event *event;
    bool withdrawn;
};

/* A queue of calls that wait for a free entry, oldest first. It grows, and never shrinks. */
struct flexsc__backlog {
    struct flexsc__waiting *ring;
    uint32_t size, head, tail;
};

/* Events whose calls ended at a time when no handler could run, oldest first. */
struct flexsc__held {
    struct flexsc_event *first, *last;
};

/* A binary heap by deadline. It starts at 1, so that position 0 can mean "stopped". */
struct flexsc__timers {
    struct flexsc_timer **heap;
    size_t count, size;
};

/* Calls that found no syscall thread or no buffer, and the timer that tries them again. */
struct flexsc__deferred {
    struct flexsc__backlog calls;
    struct flexsc_timer timer;
    uint64_t delay_ns, last_retry;
};

/* The stock: the buffers that are on offer for the engine to pick from. */
struct flexsc__stock {
    struct flexsc_buffers source;
    uint32_t count, wanted; /* those offered and not yet seen in a completion, and the target */
    bool was_full;
};

/* The state of flexsc_worth_posting(): a moving average of the batch size, and the last answer. */
struct flexsc__load {
    uint32_t min_batch, average;
    bool posts;
};

struct flexsc__loop {
    struct flexsc__core core;
    struct flexsc_event **events; /* indexed by entry */
    struct flexsc__backlog backlog;
    struct flexsc__deferred deferred;
    struct flexsc__stock stock;
    struct flexsc__timers timers;
    struct flexsc__held held;
    struct flexsc__load load;
    struct flexsc__meter meter;
    uint64_t posted_at_draft; /* this loop's count of posted calls, as last written to the file */
    LIST_HEAD(, flexsc__timeout) timeouts;
    struct flexsc_timer stall; /* runs while the backlog can get no entry */
    size_t nr_unwatched;       /* calls without an event that have yet to complete */
    int error;                 /* an error for this turn to return */
    bool dispatching;
    bool holding; /* no handler may run now */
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

static inline struct flexsc__waiting *flexsc__waiting_at(const struct flexsc__backlog *backlog,
                                                         uint32_t position)
{
    return &backlog->ring[position & (backlog->size - 1)];
}

static inline bool flexsc__is_empty(const struct flexsc__backlog *backlog)
{
    return backlog->head == backlog->tail;
}

/* A new call never overtakes the backlog. */
static inline bool flexsc__has_room(const struct flexsc__loop *loop)
{
    return loop->core.nr_free && flexsc__is_empty(&loop->backlog);
}

static inline int flexsc__check_idle(const struct flexsc__loop *loop,
                                     const struct flexsc_event *event)
{
    if (!loop)
        return -ENXIO;
    return event && event->state_ != FLEXSC__IDLE ? -EBUSY : 0;
}

#define FLEXSC__NEVER_BEGUN (FLEXSC_OUTCOME_NOT_EXECUTED | FLEXSC_OUTCOME_CANCELLED)

/* backlog.c. For a chain, `call` is ignored, since the event has the steps. */
int flexsc__backlog_add(struct flexsc__loop *loop, struct flexsc_event *event,
                        const struct flexsc__call *call);
int flexsc__defer(struct flexsc__loop *loop, struct flexsc_event *event,
                  const struct flexsc__call *call);
void flexsc__retry_deferred(struct flexsc__loop *loop);
/* Returns the slot of a backlogged or deferred event. For another loop's event it may be NULL. */
struct flexsc__waiting *flexsc__place_of(const struct flexsc__loop *loop,
                                         const struct flexsc_event *event);
/* Ends a call that is backlogged or deferred. Its handler runs in the next turn. */
void flexsc__withdraw(struct flexsc__loop *loop, struct flexsc_event *event,
                      struct flexsc__result result);
void flexsc__backlog_post(struct flexsc__loop *loop);

/* buffers.c and chains.c. The flexsc__post_*() functions need a free entry. */
int flexsc__post_picking(struct flexsc__loop *loop, struct flexsc_event *event,
                         const struct flexsc__call *call);
void flexsc__picking_done(struct flexsc__loop *loop, struct flexsc_event *event, uint32_t index);
void flexsc__finish_picking(struct flexsc__loop *loop, struct flexsc_event *event,
                            struct flexsc__result result);
void flexsc__restock(struct flexsc__loop *loop);
void flexsc__return_stock(struct flexsc__loop *loop);
void flexsc__post_chain(struct flexsc__loop *loop, struct flexsc_event *event);
void flexsc__chain_done(struct flexsc__loop *loop, struct flexsc_event *event);
void flexsc__end_chain(struct flexsc_event *event, struct flexsc__result result);

/* cancel.c */
void flexsc__end_timeout(struct flexsc_event *event);
void flexsc__free_timeouts(struct flexsc__loop *loop);

/* entries.c */
void flexsc__grow_descriptor_table(uint32_t nr_entries);
/* Moves the backlog into entries, and adds entries if it has to. */
void flexsc__fill_entries(struct flexsc__loop *loop);

/* load.c */
int flexsc__set_up_load(struct flexsc__loop *loop);

/* loop.c */
void flexsc__hold(struct flexsc__loop *loop, struct flexsc_event *event);
/*
 * Deals with a call that the engine may have sent back: makes it by trapping, or defers it, and
 * updates `result`. Returns false if the call has been deferred.
 */
bool flexsc__resolve(struct flexsc__loop *loop, struct flexsc_event *event,
                     const struct flexsc__call *call, struct flexsc__result *result);
/*
 * Waits for the backlog to be posted and for the calls without an event to complete, and gives up
 * if `patience_ns` go by without progress. It runs no handler. Returns false if the loop is gone.
 */
bool flexsc__drain(struct flexsc__loop *loop, uint64_t patience_ns);
/* Visits each event that is not idle. */
void flexsc__each_event(struct flexsc__loop *loop,
                        void (*visit)(struct flexsc_event *event, void *data), void *data);

static inline void flexsc__finish(struct flexsc_event *event, struct flexsc__result result)
{
    event->state_ = FLEXSC__IDLE;
    event->ret = result.value;
    event->cancelled = result.outcome & FLEXSC_OUTCOME_CANCELLED;
    event->executed = !(result.outcome & FLEXSC_OUTCOME_NOT_EXECUTED);
    if (event->link_)
        flexsc__end_timeout(event);
    /* The child of a fork has no loop. */
    if (flexsc__loop && flexsc__loop->holding)
        flexsc__hold(flexsc__loop, event);
    else if (event->handler)
        event->handler(event);
}

/* timers.c */
uint64_t flexsc__now(void);
/* Returns NULL if no timer is running. */
const struct timespec *flexsc__next_deadline(const struct flexsc__timers *timers,
                                             struct timespec *deadline);
/* Stops and returns a timer that was due before `now`, or returns NULL. */
struct flexsc_timer *flexsc__take_due(struct flexsc__timers *timers, uint64_t now);
/* Marks every timer as stopped, when the loop is destroyed. */
void flexsc__forget_timers(const struct flexsc__timers *timers);

#endif
