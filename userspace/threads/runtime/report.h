/* SPDX-License-Identifier: MIT */
/* Messages, and the line for $FLEXSC_STATS. */
#ifndef THREADS_REPORT_H
#define THREADS_REPORT_H

#include "failure.h"
#include "process.h"

#pragma GCC visibility push(hidden)

void complain(const char *problem, const char *cause);
_Noreturn void give_up(const char *problem, const char *cause);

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
