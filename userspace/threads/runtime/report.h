/* SPDX-License-Identifier: MIT */
/* Messages, the line for $FLEXSC_STATS, and what flexsc-top is shown. */
#ifndef THREADS_REPORT_H
#define THREADS_REPORT_H

#include "failure.h"
#include "process.h"

#pragma GCC visibility push(hidden)

void complain(const char *problem, const char *cause);
_Noreturn void give_up(const char *problem, const char *cause);

/* Adds the thread's calls to the process's. */
static inline void hand_in_calls(struct thread *thread)
{
    __atomic_add_fetch(&process.meter.plain_calls, thread->calls_at_home - thread->grace,
                       __ATOMIC_RELAXED);
    thread->calls_at_home = thread->grace;
}

/* They are handed in many at a time, since all threads share the process's count. */
static inline void count_call_at_home(struct thread *thread)
{
    if (++thread->calls_at_home - thread->grace >= 64)
        hand_in_calls(thread);
}

/* For the first thread of a process. */
void begin_account(struct thread *thread);
/* Brings the reason that flexsc-top shows up to date. It takes no lock, and makes no call. */
void show_reason(void);

/* These two need process.lock. */
void add_up_carriers(struct flexsc__counts *counts, struct tally *tally);
/* For a thread at home. It writes the line that stands if the process is killed. */
void draft_stats(void);

/* For a scheduler, which must not wait for that lock. */
void draft_stats_if_due(uint64_t now);
void keep_stats_file(void);
void draft_before_filter(void);
void withdraw_draft(void);
void report_stats(void);

#pragma GCC visibility pop

#endif
