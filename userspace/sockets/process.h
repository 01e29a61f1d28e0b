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
    atomic_uint_fast64_t events, events_in_small_batches;
};

extern struct settings settings;
extern struct totals totals;
/* Why no more threads register, or NULL. */
extern const char *_Atomic why_off;

/* Says once why there are no loans, or exits if they are required. */
void cannot_start(int error);
/* Writes the line that stands if the process is killed. */
void draft_stats(void);

#endif
