/* SPDX-License-Identifier: MIT */
/* Whether the load makes the carriers worth using. */
#ifndef THREADS_LOAD_H
#define THREADS_LOAD_H

#include "carrier.h"

#pragma GCC visibility push(hidden)

enum {
    /*
     * A thread's allowance is the number of calls that it makes at home before it tries to leave. A
     * trip costs as much as dozens of posted calls gain, so it must not follow every call.
     */
    ALLOWANCE = 16,
    /* The allowance is larger on the user engine, where a trip also needs a new fingerprint. */
    USERS_ALLOWANCE = 64,
    ALLOWANCE_AT_REST = 128,
};

/* Whether the process is in a rest: a period in which all its threads stay at home. */
static inline bool resting(void)
{
    return LOAD(process.rest) > 0;
}

/*
 * Sets the thread's allowance. Those calls are added to its count in advance, so that entry.S need
 * not count the ones that it lets through.
 */
static inline void grant_allowance(struct thread *thread, uint8_t calls)
{
    thread->calls_at_home -= thread->allowance;
    thread->allowance = settings.min_batch ? calls : 0;
    thread->calls_at_home += thread->allowance;
}

void go_on_resting(struct thread *thread);

static inline bool time_to_leave(struct thread *thread)
{
    if (thread->allowance) {
        grant_allowance(thread, thread->allowance - 1);
        return false;
    }
    if (!resting())
        return true;
    go_on_resting(thread);
    return false;
}

/*
 * Credits the carrier with one full batch. A feeder's call that completes at once shows that work
 * was waiting, so its trap must not count as a small batch.
 */
static inline void note_backlog(struct carrier *carrier)
{
    carrier->switches_weighed -= settings.min_batch;
}

/* Credits two batches when one thread wakes another without Linux's scheduler, as it saves that. */
static inline void note_handover(struct carrier *carrier)
{
    if (!carrier->core.user)
        carrier->switches_weighed -= 2UL * settings.min_batch;
}

void note_arrival(struct thread *thread);
/* For the scheduler, after each round. */
void weigh_load(struct carrier *carrier);
/*
 * These functions dismiss the carriers and begin a rest. If every call is to be posted,
 * rest_while_idle() and give_way() begin none.
 */
void rest_while_idle(void);
extern const char too_light[];

void give_way(const char *reason);
void give_way_for_long(const char *reason);
void rest_for(long calls, const char *reason);

#pragma GCC visibility pop

#endif
