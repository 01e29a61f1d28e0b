// SPDX-License-Identifier: MIT
/*
 * clock_gettime() is wrapped in order to add a thread's time on carriers to its CPU clock. The vDSO
 * reads that clock with a trap of its own, which the runtime does not intercept.
 */
#include <dlfcn.h>

#include "../runtime/deadlines.h"

typedef int reader(clockid_t, struct timespec *);

__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *time)
{
    static reader *next;

    if (unlikely(!LOAD(next)))
        STORE(next, (reader *)dlsym(RTLD_NEXT, "clock_gettime"));
    if (likely(thread_of_clock(clock) < 0))
        return next(clock, time);

    int result = next(clock, time);

    if (!result)
        *time = to_timespec(to_ns(time) + time_on_carriers(thread_of_clock(clock)));
    return result;
}
