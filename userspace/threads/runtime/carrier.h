/* SPDX-License-Identifier: MIT */
/* Carriers: the kernel tasks on which threads take turns. */
#ifndef THREADS_CARRIER_H
#define THREADS_CARRIER_H

#include "process.h"

#pragma GCC visibility push(hidden)

struct run_queue {
    struct thread *first, **last;
};

/* What a carrier's last tick saw. */
struct watch {
    uint64_t switches, cpu_ns;
    uint64_t running_since; /* the later of that tick and the start of the round */
    const struct thread *last_hog;
    unsigned hogs, stalls; /* in a row */
};

/* Threads whose requests have come, but that have to wait for a new lease. */
struct admission {
    struct run_queue queue;
    unsigned count;
    bool is_limited;
    uint64_t turn_ns; /* how long a thread runs before it switches, on average */
    uint64_t due;     /* of the next one, even if there is no room */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each writer has its own cache lines */
struct carrier {
    /* Under the lock. */
    int lock;
    struct run_queue inbox; /* ready threads, from other kernel tasks */
    struct timer *timers;   /* of threads that are WAITING */
    bool asleep;            /* also cleared without the lock, by whoever then wakes it */
    bool alerted;           /* without the lock: a thread that waits needs attention */

    /* Written by the carrier. */
    _Alignas(64) struct thread *current; /* NULL in the scheduler */
    void *sp;                            /* the scheduler's */
    struct run_queue ready;
    unsigned count; /* of those that are ready */
    int budget;     /* switches left in this round */
    int slack;      /* those of them that a tick takes back */
    uint32_t epoch; /* a thread that was checked in another has to be checked again */
    bool must_flush;
    bool jammed;             /* every entry is blocked */
    struct thread **posters; /* by entry */
    struct tally tally;
    struct flexsc__core core;
    struct timer *timeouts; /* of posted calls */
    struct thread *leaving;
    uintptr_t fs_base; /* as last set by a trap */
    struct watch watch;
    uint64_t busy_since; /* it last slept or gave work away */
    struct admission admission;
    uint64_t switches_weighed, waits_weighed, trips_weighed;
    struct flexsc__meter meter;
    siginfo_t sample; /* a signal for CPU time that found no thread running */

    /* Between the carrier and the thread that starts it. */
    struct flexsc__task task;
    int answer;

    /* With the user engine: what the carrier is like. */
    struct portrait portrait;
    uint64_t scheduling;
    long disk_faults;
    uint32_t scheduling_epoch;
    unsigned errands; /* among its trips, since the load was weighed */

    /* And between it and the watchdog. */
    int watch_lock; /* it keeps the core open while the watchdog looks */
    int handlings;
    bool is_watched, was_prodded, must_evict;
    uint64_t progress_seen;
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

    __asm__ volatile("mov %%gs, %0" : "=r"(selector) : : "memory");
    return selector;
}

/* With FSGSBASE a thread can set this with no call. It has to go home before the next switch. */
static inline uintptr_t gs_base(void)
{
    uintptr_t base = 0;

    if (settings.has_fsgsbase)
        __asm__ volatile("rdgsbase %0" : "=r"(base));
    return base;
}

struct carrier *carrier_of(const ucontext_t *context);
uint64_t carrier_mask(void);
void kick(const struct carrier *carrier);
void pause_briefly(void);
void note_own_task(pid_t tid);
/* Whether it is a carrier, their watchdog, or the clone of an examination. */
bool is_own_task(pid_t tid);
/* For the child of a fork. */
void forget_carriers(void);
unsigned count_cpus(void);
/* It needs process.lock, and the phase NO_CARRIERS. */
int start_carriers(void);
/* Has every thread go home and the carriers exit, without waiting for that. */
void dismiss_carriers(void);
/* These are for a thread at home. The first dismisses the carriers, and keeps new ones from
 * starting. */
void hold_threads_home(void);
/* It gives up after a second, since a call that cannot be made again keeps its carrier. */
void await_no_carriers(void);
void let_threads_leave(void);
/* All three in turn. */
void end_carriers(void);

/* cputime.c. Returns the CPU time that the carrier has used since the last call. */
uint64_t charge_tick(struct carrier *carrier);
void on_cpu_signal(struct carrier *carrier, const siginfo_t *info, ucontext_t *context);
void pass_sample_on(struct carrier *carrier, struct thread *thread);
/* For the thread, once it is at home. */
void raise_sample(struct thread *thread);

/* futex.c. Sends waits to the kernel: those that have lasted long enough, or all. */
void end_old_waits(struct carrier *carrier, bool all);

/* post.c */
void harvest(struct carrier *carrier);
void cancel_call(struct carrier *carrier, struct thread *thread);
/* Cancels the calls of the threads that have a signal, or ends their wait for admission. */
void heed_alert(struct carrier *carrier);
/* For a carrier that is closing. The ring has to be flushed before each use. */
void withdraw_calls(struct carrier *carrier);
/* With the user engine, a call that has been parked for long goes on at home. */
void end_old_calls(struct carrier *carrier);

/* scheduler.c */
void schedule(struct carrier *carrier);
/* For the watchdog, once it has seized the carrier. Every thread goes home but the stuck one. */
void evacuate(struct carrier *carrier);

/* watch.c */
#define SWEEP_NS 25000000
/* The epoch of carriers that are closing, in which no thread is ever checked. */
#define NO_EPOCH UINT32_MAX

void begin_watch(void);
void keep_watch(struct carrier *carrier, uint64_t now);
/* Compares the thread with the carrier, unless that has been done in this epoch. */
bool may_carry(struct carrier *carrier, struct thread *thread);
void on_tick(struct carrier *carrier, ucontext_t *context, uint64_t cpu_ns);

/* watchdog.c. It returns once it is the last of the runtime's tasks. */
void run_watchdog(void);
/* These go round each signal's handler on a carrier. */
void begin_handling(struct carrier *carrier);
void end_handling(struct carrier *carrier);

#pragma GCC visibility pop

#endif
