/* SPDX-License-Identifier: MIT */
/* What all the threads share. */
#ifndef THREADS_PROCESS_H
#define THREADS_PROCESS_H

#include <limits.h>

#include "config.h"
#include "statsline.h"
#include "thread.h"

#pragma GCC visibility push(hidden)

struct tally {
    uint64_t switches, steals, evictions, trips_home, tls_traps;
};

enum {
    NR_BUCKETS = 1024
};

struct bucket {
    int lock;
    struct thread *first, *last;
};

/* Wiped in the child of a fork, which has neither the other threads nor the carriers. */
struct process {
    _Alignas(4096) pid_t pid;
    bool threaded;
    unsigned nr_carriers;
    char *slabs;         /* each holds a carrier and its stacks */
    long rest;           /* calls to make at home before the carriers are tried again */
    uint64_t next_draft; /* of the statistics */

    _Alignas(64) int lock;
    struct thread *youngest;
    pid_t some_tid;
    unsigned nr_members;
    unsigned nr_away;             /* not under the lock */
    unsigned nr_recalls;          /* while there are any, no thread leaves home */
    struct flexsc__counts counts; /* of carriers that have stopped */
    struct tally tally;
    unsigned nr_staying;
    const char *why_staying, *why_resting;
    struct flexsc__draft draft;
    bool reported;

    int actions_lock;
    int tls_lock;
    uint64_t cpu_signals; /* of the timers on the process's CPU time */
    struct bucket buckets[NR_BUCKETS];
};

enum tls_mode {
    TLS_FSGSBASE,
    TLS_LDT,
    TLS_ARCH_PRCTL
};

/* What the loader finds out. It does not change afterwards. */
struct settings {
    enum tls_mode tls_mode;
    uint32_t min_batch;   /* with 0, whatever can be posted is */
    ptrdiff_t tls_offset; /* from the thread pointer to struct thread */
    bool required, is_go;
    pid_t command_pid; /* if the launcher started this very process */
    int (*clock_gettime)(clockid_t, struct timespec *); /* the vDSO's */
    size_t signal_frame_size;
    const char *text, *text_end;                         /* of this library */
    const char *syscall_function, *syscall_function_end; /* libc's syscall() */
    struct flexsc_params params;
    uint32_t cores[FLEXSC__MAX_CORES];
    char stats_path[PATH_MAX];
};

extern struct process process;
extern struct settings settings;

#pragma GCC visibility pop

#endif
