/* SPDX-License-Identifier: MIT */
/* Sharing work among the carriers. */
#ifndef THREADS_BALANCE_H
#define THREADS_BALANCE_H

#include "carrier.h"

#pragma GCC visibility push(hidden)

/* Whether a feeder (see balance.c) is waiting for a carrier to take it. */
static inline bool has_free_feeder(void)
{
    return __atomic_load_n(&process.feeder, __ATOMIC_SEQ_CST);
}

/* Offers a READY feeder to any carrier. Returns false if another is on offer already. */
bool free_feeder(struct thread *thread);
/* Claims a sleeping carrier, and returns it for the caller to pass to send_nudge(), or NULL. */
struct carrier *rouse_sleeper(void);
/*
 * Counts one request of a feeder, and switches away if its wave is full. The thread may be on
 * another carrier afterwards, or at home.
 */
void end_full_wave(struct thread *thread);

/* For the scheduler. A carrier that is closing takes the feeder in any case. */
void take_feeder(struct carrier *carrier, uint64_t now);
void share_backlog(struct carrier *carrier, uint64_t now);

#pragma GCC visibility pop

#endif
