/* SPDX-License-Identifier: MIT */
/* Heaps of deadlines, in nanoseconds on CLOCK_MONOTONIC. */
#ifndef THREADS_TIMERS_H
#define THREADS_TIMERS_H

#include <stdint.h>

#pragma GCC visibility push(hidden)

#define NEVER UINT64_MAX

struct timer {
    uint64_t deadline; /* 0 while it is in no heap */
    struct timer *child, *sibling;
    struct timer **link; /* what points to this one */
};

void timer_add(struct timer **heap, struct timer *timer, uint64_t deadline);
void timer_remove(struct timer *timer);

#pragma GCC visibility pop

#endif
