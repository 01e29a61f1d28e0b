/* SPDX-License-Identifier: MIT */
/* Whether the load makes the carriers worth using. */
#ifndef THREADS_LOAD_H
#define THREADS_LOAD_H

#include "carrier.h"

#pragma GCC visibility push(hidden)

enum {
    /* A trip costs as much as dozens of calls gain, so a thread first makes this many at home. */
    GRACE = 16,
    /* With the user engine, a trip also takes a new portrait. */
    USERS_GRACE = 64,
    GRACE_AT_REST = 128,
};

static inline bool resting(void)
{
    return LOAD(process.rest) > 0;
}

/* The calls are counted in advance, so that entry.S need not count those that it lets through. */
static inline void grant_grace(struct thread *thread, uint8_t calls)
{
    thread->calls_at_home -= thread->grace;
    thread->grace = settings.min_batch ? calls : 0;
    thread->calls_at_home += thread->grace;
}

void go_on_resting(struct thread *thread);

static inline bool time_to_leave(struct thread *thread)
{
    if (thread->grace) {
        grant_grace(thread, thread->grace - 1);
        return false;
    }
    if (!resting())
        return true;
    go_on_resting(thread);
    return false;
}

/* Work was waiting for a call that ran ahead, so its trap counts as a batch that is large enough.
 */
static inline void note_backlog(struct carrier *carrier)
{
    carrier->switches_weighed -= settings.min_batch;
}

/* One thread has woken another without Linux's scheduler, which saves as much as two batches. */
static inline void note_handover(struct carrier *carrier)
{
    if (!carrier->core.user)
        carrier->switches_weighed -= 2UL * settings.min_batch;
}

void note_arrival(struct thread *thread);
/* For the scheduler, after each round. */
void weigh_load(struct carrier *carrier);
/* These dismiss the carriers. The first two start no rest if every call is to be posted. */
void rest_while_idle(void);
extern const char too_light[];

void give_way(const char *reason);
void give_way_for_long(const char *reason);
void rest_for(long calls, const char *reason);

#pragma GCC visibility pop

#endif
