/* SPDX-License-Identifier: MIT */
/*
 * $FLEXSC_COUNTERS: the user engine's counterpart of /proc/flexsc/stats. Each process that names
 * the file maps it, and adds to its words as things happen.
 */
#ifndef FLEXSC_COUNTERS_H
#define FLEXSC_COUNTERS_H

#include <stdint.h>

#define FLEXSC__COUNTERS(each)                                                                  \
    each(posted) each(executed) each(executed_by_owner) each(waits) each(parked) each(handoffs) \
        each(cancelled) each(chains) each(threads_created) each(threads_exited) each(presumed)  \
            each(misled)

struct flexsc__counters {
#define FLEXSC__WORD(name) uint64_t name;
    FLEXSC__COUNTERS(FLEXSC__WORD)
};

extern struct flexsc__counters *flexsc__counters __attribute__((visibility("hidden")));

#define COUNT(name)                                                           \
    do {                                                                      \
        if (__builtin_expect(!!flexsc__counters, 0))                          \
            __atomic_add_fetch(&flexsc__counters->name, 1, __ATOMIC_RELAXED); \
    } while (0)

#endif
