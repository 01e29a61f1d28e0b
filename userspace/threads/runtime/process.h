/* SPDX-License-Identifier: MIT */
/* What all the threads share. */
#ifndef THREADS_PROCESS_H
#define THREADS_PROCESS_H

#include <limits.h>

#include "config.h"
#include "status.h"
#include "thread.h"

#pragma GCC visibility push(hidden)

struct tally {
    uint64_t switches, steals, evictions, trips_home, tls_traps;
};

enum {
    NR_BUCKETS = 1024,
    NR_WAITER_COUNTS = 1 << 15,
};

struct bucket {
    int lock;
    struct thread *first, *last;
};

/* Wiped in the child of a fork, which has neither the other threads nor the carriers. */
struct process {
    _Alignas(4096) pid_t pid;
    bool threaded;
    uint8_t trial;        /* the stage of the current trial, or 0 */
    unsigned nr_carriers; /* the present number, or else the latest */
    unsigned nr_slabs;
    char *slabs;         /* each holds a carrier and its stacks */
    long rest;           /* calls to make at home before the carriers are tried again */
    uint64_t next_draft; /* when the statistics are next written */
    uint64_t next_sweep;
    uint32_t epoch;

    /* For the carrier that sweeps. */
    unsigned sweeps, quiet_sweeps, sweeps_while_closing;
    uint64_t switches_when_busy;

    _Alignas(64) unsigned nr_away; /* threads not at home. The carriers last while there are any. */
    unsigned nr_alive;             /* the carriers and the watchdog */
    unsigned nr_holds;             /* while there are any, no carriers start */
    unsigned nr_examining;         /* threads that are taking their fingerprints */
    int nr_borrowing, nr_replacing; /* counts of tasks; see files.c */
    bool changing_credentials;
    unsigned nr_staying;
    const char *why_staying, *why_resting;

    _Alignas(64) struct thread *feeder; /* a READY feeder that is in no carrier's queue */
    uint64_t feeder_due;                /* when a busy carrier must take it, or 0 if not yet set */

    _Alignas(64) int lock;
    struct thread *youngest, *next_to_check;
    pid_t some_tid;
    unsigned nr_threads;
    struct flexsc__counts counts; /* from the carriers of slabs that are no longer used */
    struct flexsc__meter meter;   /* `counts` and the calls at home. The carriers' meters follow. */
    struct tally tally;
    struct flexsc__draft draft;
    uint64_t draft_interval;
    bool reported, has_had_carriers;

    int actions_lock;
    int tls_lock;
    int examiner_lock;
    int filter_lock;
    uint64_t cpu_signals; /* the signals of timers on the process's CPU time */
    struct bucket buckets[NR_BUCKETS];
    uint16_t waiter_counts[NR_WAITER_COUNTS]; /* calls that may be parked, by descriptor */
};

enum tls_mode {
    TLS_FSGSBASE,
    TLS_LDT,
    TLS_ARCH_PRCTL
};

/* What the loader finds out. It does not change afterwards. */
struct settings {
    enum tls_mode tls_mode;
    struct flexsc__choice choice;
    uint8_t allowance;    /* calls that a thread makes at home before it leaves */
    uint32_t min_batch;   /* 0 means that every call that can be posted is */
    uint8_t wait_sweeps;  /* how many sweeps a futex wait stays on the carriers */
    ptrdiff_t tls_offset; /* from the thread pointer to struct thread */
    bool required, is_go, has_fsgsbase, has_keys;
    pid_t command_pid; /* the process's ID if it is the launcher's command, or 0 */
    size_t signal_frame_size;
    const char *text, *text_end; /* the bounds of this library's code */
    struct flexsc_params params;
    uint32_t cores[FLEXSC__MAX_CORES];
};

extern struct process process;
extern struct settings settings;
extern struct flexsc__stats_file stats_file;
/*
 * The kernel announces seccomp filters here, or identity.c does on the user engine. A child of fork
 * inherits the filters, so this is not in `process`, which is wiped.
 */
extern struct flexsc_notice notice;

static inline bool is_on_user_engine(void)
{
    return settings.choice.engine == FLEXSC__USER_ENGINE;
}

static inline uint16_t *waiters_on(unsigned fd)
{
    return &process.waiter_counts[fd % NR_WAITER_COUNTS];
}

/* The values of notice.carriers. */
enum phase {
    NO_CARRIERS,
    STARTING,
    OPEN,
    CLOSING
};

static inline enum phase phase(void)
{
    return __atomic_load_n(&notice.carriers, __ATOMIC_SEQ_CST);
}

/*
 * Whether the thread may have a new seccomp filter. That could kill for any call that the program
 * did not ask for, so the runtime makes none of its own on such a thread.
 */
static inline bool is_confined(const struct thread *thread)
{
    pid_t tid = LOAD(thread->tid);

    return unlikely(LOAD(notice.any_thread)) &&
           (!tid || thread->is_filtered || LOAD(notice.all_threads) ||
            LOAD(notice.threads[tid % FLEXSC_NOTICE_THREADS]));
}

#pragma GCC visibility pop

#endif
