/* SPDX-License-Identifier: MIT */
/* Reading clocks without libc. */
#ifndef FLEXSC_CLOCK_H
#define FLEXSC_CLOCK_H

#include <stdint.h>
#include <time.h>

#include "raw.h"

#define NS_PER_S 1000000000L
#define NS_PER_MS 1000000L
#define NEVER UINT64_MAX

/* A clock_gettime() that does not trap, or NULL if whoever set up the core has found none. */
extern int (*flexsc__read_clock)(clockid_t clock, struct timespec *time)
    __attribute__((visibility("hidden")));

static inline uint64_t to_ns(const struct timespec *time)
{
    /* Seconds are capped at this, so that the count of nanoseconds cannot overflow. */
    const time_t most = INT64_MAX / NS_PER_S / 2;

    return (time->tv_sec < most ? time->tv_sec : most) * NS_PER_S + time->tv_nsec;
}

static inline struct timespec to_timespec(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
}

static inline uint64_t clock_now(clockid_t clock)
{
    struct timespec now;

    if (__builtin_expect(!!flexsc__read_clock, 1))
        flexsc__read_clock(clock, &now);
    else
        RAW(SYS_clock_gettime, clock, &now);
    return to_ns(&now);
}

/*
 * Returns the ID of the thread whose CPU time the clock measures, 0 if that is the caller, or -1
 * for any other kind of clock.
 */
static inline pid_t thread_of_clock(clockid_t clock)
{
    if (clock == CLOCK_THREAD_CPUTIME_ID)
        return 0;
    return clock < 0 && (clock & 4) ? ~(clock >> 3) : -1;
}

#endif
