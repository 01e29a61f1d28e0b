/* SPDX-License-Identifier: MIT */
/* What the threads share: the settings, and the statistics. */
#ifndef SOCKETS_PROCESS_H
#define SOCKETS_PROCESS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct settings {
    uint32_t max_loans; /* 0 until the library's constructor has run */
    uint32_t ring_kb, min_batch;
    bool keeps_count; /* someone has asked what was served */
};

struct totals {
    atomic_uint_fast64_t served, waits, exposed, fallbacks;
    /* Only events that say there is something to read, since no other leads to a loan. */
    atomic_uint_fast64_t events, events_in_small_batches;
    /* Reads that trapped and named no sender, as those from TCP do not. */
    atomic_uint_fast64_t plain_stream_reads;
};

extern struct settings settings;
extern struct totals totals;

#define FILTERED "its seccomp filter does not always allow the calls that loans stand in for"

/* Records why the statistics show few served calls, or none. The first reason stands. */
void blame(const char *cause);
/* The same for a cause that is worth naming only if no call at all is served. */
void blame_if_idle(const char *cause);
void before_filter(void);
/* Says once why there are no loans, or exits if they are required. */
void cannot_start(const char *cause);
/* Writes the line that stands if the process is killed. */
void draft_stats(void);

#endif
