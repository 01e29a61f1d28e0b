/* SPDX-License-Identifier: MIT */
/* Carriers: the kernel tasks on which threads take turns. */
#ifndef THREADS_CARRIER_H
#define THREADS_CARRIER_H

#include "process.h"

#pragma GCC visibility push(hidden)

struct run_queue {
    struct thread *first, **last;
};

struct carrier {
    /* Under the lock. */
    int lock;
    struct run_queue inbox; /* ready threads, from other kernel tasks */
    struct timer *timers;   /* of parked threads */
    bool asleep;            /* also cleared without the lock, by whoever then wakes it */
    bool alerted;           /* without the lock: a posted call's thread needs attention */

    /* Written by the carrier. */
    _Alignas(64) struct thread *current; /* NULL in the scheduler */
    void *sp;                            /* the scheduler's */
    struct run_queue ready;
    unsigned count;  /* of those that are ready */
    unsigned enough; /* ready threads beyond these are worth another core */
    int budget;      /* switches left in this round */
    int slack;       /* those of them that a tick takes back */
    bool must_flush;
    bool jammed;             /* every entry is blocked */
    struct thread **posters; /* by entry */
    struct tally tally;
    struct flexsc__core core;
    struct timer *timeouts; /* of posted calls */
    struct thread *leaving;
    uintptr_t fs_base; /* as last set by a trap */
    uint64_t switches_at_tick, ns_at_tick;
    uint64_t switches_weighed, waits_weighed;
    siginfo_t sample; /* a signal for CPU time that found no thread running */

    /* Between the carrier and the thread that starts, changes or stops it. */
    unsigned cpu;
    pid_t tid;
    int tick;
    int alive;
    int answer;
    const struct flexsc__call *order;
    bool identity_changed;
    bool stop;
};

/* carriers.c */
enum {
    SLAB_SIZE = 128 << 10
};

static inline struct carrier *carrier_at(unsigned index)
{
    return (struct carrier *)(process.slabs + (size_t)index * SLAB_SIZE);
}

static inline unsigned carrier_index(const struct carrier *carrier)
{
    return ((const char *)carrier - process.slabs) / SLAB_SIZE;
}

/* A selector in GS, which nothing else on a carrier uses, tells without a trap. */
static inline bool is_marked_as_carrier(void)
{
    uint16_t selector;

    __asm__ volatile("mov %%gs, %0" : "=r"(selector));
    return selector;
}

struct carrier *carrier_of(const ucontext_t *context);
uint64_t carrier_mask(void);
void kick(const struct carrier *carrier);
/* These three need process.lock. */
int start_carriers(void);
void stop_carriers(void);
void order_carriers(const struct flexsc__call *call);
void obey_order(struct carrier *carrier);

/* cputime.c */
void charge_tick(struct carrier *carrier);
void on_cpu_signal(struct carrier *carrier, const siginfo_t *info, ucontext_t *context);
void pass_sample_on(struct carrier *carrier, struct thread *thread);
/* For the thread, once it is at home. */
void raise_sample(struct thread *thread);

/* post.c */
void harvest(struct carrier *carrier);
void post_nothing(struct carrier *carrier);
void cancel_call(struct carrier *carrier, struct thread *thread);
/* Cancels the calls of the threads that need attention. */
void heed_alert(struct carrier *carrier);

/* scheduler.c */
void schedule(struct carrier *carrier);
void on_tick(struct carrier *carrier, ucontext_t *context);

#pragma GCC visibility pop

#endif
