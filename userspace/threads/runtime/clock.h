/* SPDX-License-Identifier: MIT */
/* Time, deadlines, and threads' CPU clocks. */
#ifndef THREADS_CLOCK_H
#define THREADS_CLOCK_H

#include "thread.h"

#pragma GCC visibility push(hidden)

#define NS_PER_S 1000000000L
#define NS_PER_MS 1000000L

uint64_t clock_now(clockid_t clock);
uint64_t to_ns(const struct timespec *time);
struct timespec to_timespec(uint64_t ns);

struct deadline {
    uint64_t ns;
    clockid_t clock;
};

bool read_deadline(struct deadline *deadline, uint64_t address, clockid_t clock, bool absolute);
bool has_passed(const struct deadline *deadline);
/* The deadline on CLOCK_MONOTONIC, or NEVER if it lies beyond the longest wait on a carrier. */
uint64_t wake_time(const struct deadline *deadline);

/* The ID of the thread whose CPU clock this is, with 0 for the caller, or -1 for another clock. */
static inline pid_t thread_of_clock(clockid_t clock)
{
    if (clock == CLOCK_THREAD_CPUTIME_ID)
        return 0;
    return clock < 0 && (clock & 4) ? ~(clock >> 3) : -1;
}

/* What the kernel's clock of that thread leaves out. Not for use inside the runtime. */
uint64_t time_on_carriers(pid_t tid);

#pragma GCC visibility pop

#endif
