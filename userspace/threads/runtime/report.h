/* SPDX-License-Identifier: MIT */
/* Messages, the line for $FLEXSC_STATS, and what flexsc-top is shown. */
#ifndef THREADS_REPORT_H
#define THREADS_REPORT_H

#include "failure.h"
#include "process.h"

#pragma GCC visibility push(hidden)

void complain(const char *problem, const char *cause);
_Noreturn void give_up(const char *problem, const char *cause);

/* Adds the thread's count of calls at home to the process's. */
static inline void hand_in_calls(struct thread *thread)
{
    __atomic_add_fetch(&process.meter.plain_calls, thread->calls_at_home - thread->allowance,
                       __ATOMIC_RELAXED);
    thread->calls_at_home = thread->allowance;
}

/* Calls are added to the process's count many at a time, since all threads share that. */
static inline void count_call_at_home(struct thread *thread)
{
    if (++thread->calls_at_home - thread->allowance >= 64)
        hand_in_calls(thread);
}

/* Starts the statistics, on the first thread of a process. */
void begin_account(struct thread *thread);
/* Brings the reason that flexsc-top shows up to date. It takes no lock, and makes no call. */
void show_reason(void);

/* The caller of this function or the next holds process.lock. */
void add_up_carriers(struct flexsc__counts *counts, struct tally *tally);
/* Writes the provisional line, which remains if the process is killed. The caller is at home. */
void draft_stats(void);

/* The scheduler's version, which does nothing if process.lock is taken. */
void draft_stats_if_due(uint64_t now);
void keep_stats_file(void);
void draft_before_filter(void);
void withdraw_draft(void);
void report_stats(void);

#pragma GCC visibility pop

#endif
