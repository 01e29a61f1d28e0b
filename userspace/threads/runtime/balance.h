/* SPDX-License-Identifier: MIT */
/* Sharing work among the carriers. */
#ifndef THREADS_BALANCE_H
#define THREADS_BALANCE_H

#include "carrier.h"

#pragma GCC visibility push(hidden)

/* Whether a feeder is waiting for a carrier to take it. */
static inline bool has_free_feeder(void)
{
    return __atomic_load_n(&process.feeder, __ATOMIC_SEQ_CST);
}

/* The thread is a feeder, and READY. Returns false if it has to stay, since another is free. */
bool free_feeder(struct thread *thread);
/* Returns a carrier to nudge, which is then no longer asleep, or NULL. */
struct carrier *rouse_sleeper(void);
/* For a feeder that is about to ask for more. It may be elsewhere, or at home, afterwards. */
void end_full_wave(struct thread *thread);

/* For the scheduler. A carrier that is closing takes the feeder in any case. */
void take_feeder(struct carrier *carrier, uint64_t now);
void share_backlog(struct carrier *carrier, uint64_t now);

#pragma GCC visibility pop

#endif
