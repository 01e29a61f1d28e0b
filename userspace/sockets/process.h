/* SPDX-License-Identifier: MIT */
/* What the threads share: the settings, and the statistics. */
#ifndef SOCKETS_PROCESS_H
#define SOCKETS_PROCESS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "config.h"

/* A thread reviews the reason that flexsc-top shows after this many events, and sooner at first. */
#define EVENTS_BETWEEN_REVIEWS 256

struct settings {
    uint32_t max_loans; /* 0 until the library's constructor has run */
    uint32_t ring_kb, min_batch;
    uint32_t nr_cores, cores[FLEXSC__MAX_CORES];
    bool keeps_stats; /* there is a file to write */
};

extern struct settings settings;

#define FILTERED "its seccomp filter does not always allow the calls that loans stand in for"

/* Records why the statistics show few served calls, or none. The first reason stands. */
void blame(const char *cause);
/* Like blame(), for a cause that is reported only if no call at all is served. */
void blame_if_idle(const char *cause);
void before_filter(void);
/* Says once why there are no loans, or exits if they are required. */
void cannot_start(const char *cause);
/* Rewrites the provisional line of statistics, if that is due. */
void refresh_stats(void);
/* Has flexsc-top show the reason that fits the latest events. */
void review_reason(void);

#endif
