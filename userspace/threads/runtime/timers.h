/* SPDX-License-Identifier: MIT */
/* Heaps of deadlines, in nanoseconds on CLOCK_MONOTONIC. */
#ifndef THREADS_TIMERS_H
#define THREADS_TIMERS_H

#include "clock.h"

#pragma GCC visibility push(hidden)

struct timer {
    uint64_t deadline; /* 0 while it is in no heap */
    struct timer *child, *sibling;
    struct timer **link; /* what points to this one */
};

void timer_add(struct timer **heap, struct timer *timer, uint64_t deadline);
void timer_remove(struct timer *timer);

#pragma GCC visibility pop

#endif
