/* SPDX-License-Identifier: MIT */
/* Carriers: the kernel tasks on which threads take turns. */
#ifndef THREADS_CARRIER_H
#define THREADS_CARRIER_H

#include "process.h"

#pragma GCC visibility push(hidden)

struct run_queue {
    struct thread *first, **last;
};

/* What a carrier saw at its last tick, which is the signal of a timer on its CPU time. */
struct watch {
    uint64_t switches, cpu_ns;
    uint64_t running_since;        /* the later of that tick and the start of the round */
    const struct thread *last_hog; /* the last thread that ran for a whole tick */
    unsigned hogs, stalls;         /* how many in a row */
};

/* Threads whose requests have come, but that have to wait for a new lease. */
struct admission {
    struct run_queue queue;
    unsigned count;
    bool is_limited;
    uint64_t turn_ns; /* how long a thread runs before it switches, on average */
    uint64_t due;     /* when the next thread is admitted, even if there is no room */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each writer has its own cache lines */
struct carrier {
    /* Under the lock. */
    int lock;
    struct run_queue inbox; /* ready threads, from other kernel tasks */
    struct timer *timers;   /* of threads that are WAITING */
    bool asleep;            /* cleared without the lock, by the task that wakes it */
    bool alerted;           /* not under the lock: a waiting thread needs attention */

    /* Written by the carrier. */
    _Alignas(64) struct thread *current; /* NULL in the scheduler */
    void *sp;                            /* the scheduler's saved stack pointer */
    struct run_queue ready;
    unsigned count; /* of the threads in `ready` */
    int budget;     /* switches left in this round */
    int slack;      /* the part of `budget` that is for threads woken in the round */
    uint32_t epoch; /* threads checked in another epoch must be checked again */
    bool must_flush;
    bool jammed;             /* every entry holds a call that is blocked */
    struct thread **posters; /* the thread that posted each entry */
    struct tally tally;
    struct flexsc__core core;
    struct timer *timeouts; /* of posted calls */
    struct thread *leaving;
    uintptr_t fs_base; /* as last set by a trap */
    struct watch watch;
    uint64_t busy_since; /* when it last woke or gave work away */
    struct admission admission;
    uint64_t switches_weighed, waits_weighed, trips_weighed;
    struct flexsc__meter meter;
    siginfo_t sample; /* a signal for CPU time that found no thread running */

    /* Shared with the thread that starts the carrier. */
    struct flexsc__task task;
    int answer;

    /* For the user engine: the carrier's own rights and scheduling, and other state. */
    struct fingerprint fingerprint;
    uint64_t scheduling;
    long disk_faults;
    uint32_t scheduling_epoch;
    unsigned errands; /* trips that were wait_as_errand(), since weigh_load() last ran */

    /* Shared with the watchdog. */
    int watch_lock; /* keeps the core open while the watchdog looks at it */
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

/* Whether this task is a carrier. Carriers load a selector into GS, so this needs no trap. */
static inline bool is_marked_as_carrier(void)
{
    uint16_t selector;

    __asm__ volatile("mov %%gs, %0" : "=r"(selector) : : "memory");
    return selector;
}

/*
 * Returns the GS base. With FSGSBASE a thread can set that without a call, and must then go home
 * before the next switch.
 */
static inline uintptr_t gs_base(void)
{
    uintptr_t base = 0;

    if (settings.has_fsgsbase)
        __asm__ volatile("rdgsbase %0" : "=r"(base));
    return base;
}

struct carrier *carrier_of(const ucontext_t *context);
uint64_t carrier_mask(void);
/* Interrupts the carrier with SIGKICK, so that it can send its running thread home. */
void kick(const struct carrier *carrier);
void pause_briefly(void);
void note_own_task(pid_t tid);
/* Whether the task is the runtime's: a carrier, the watchdog, or a clone from likeness.c. */
bool is_own_task(pid_t tid);
/* Frees the parent's carriers, in the child of a fork. */
void forget_carriers(void);
unsigned count_cpus(void);
/* The caller holds process.lock, and the phase is NO_CARRIERS. */
int start_carriers(void);
/* Has every thread go home and the carriers exit, without waiting for that. */
void dismiss_carriers(void);
/*
 * Dismisses the carriers, and keeps new ones from starting until let_threads_leave(). Only a thread
 * at home may call this and the next three.
 */
void hold_threads_home(void);
/* Gives up after a second, since a call that cannot be restarted at home keeps its carrier. */
void await_no_carriers(void);
void let_threads_leave(void);
/* Calls the three functions above in turn. */
void end_carriers(void);

/* cputime.c. Returns the CPU time that the carrier has used since the last call. */
uint64_t charge_tick(struct carrier *carrier);
void on_cpu_signal(struct carrier *carrier, const siginfo_t *info, ucontext_t *context);
void pass_sample_on(struct carrier *carrier, struct thread *thread);
/* Sends the thread the CPU-time signal that a carrier took for it. The thread is at home. */
void raise_sample(struct thread *thread);

/* futex.c. Moves futex waits from the carriers to the kernel: the old ones, or all. */
void end_old_waits(struct carrier *carrier, bool all);

/* post.c */
void harvest(struct carrier *carrier);
void cancel_call(struct carrier *carrier, struct thread *thread);
/*
 * Cancels the calls of threads that have a signal or whose descriptor is being closed, and admits
 * waiting threads that need attention.
 */
void heed_alert(struct carrier *carrier);
/* Asks for a closing carrier's calls to be cancelled. Flush the ring before each use. */
void withdraw_calls(struct carrier *carrier);
/* For the user engine: cancels calls that have been parked for long, to be resumed at home. */
void end_old_calls(struct carrier *carrier);

/* scheduler.c */
void schedule(struct carrier *carrier);
/* Sends home every thread but the stuck one. The watchdog must have seized the carrier. */
void evacuate(struct carrier *carrier);

/* watch.c. A sweep is the periodic check of all waits, and an epoch is a few sweeps. */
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
/* These enclose each signal handler that runs on a carrier. */
void begin_handling(struct carrier *carrier);
void end_handling(struct carrier *carrier);

#pragma GCC visibility pop

#endif
