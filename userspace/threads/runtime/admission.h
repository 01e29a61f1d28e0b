/* SPDX-License-Identifier: MIT */
/* Limiting how many connections a carrier serves at once, so that their data stays in the cache. */
#ifndef THREADS_ADMISSION_H
#define THREADS_ADMISSION_H

#include "carrier.h"

#pragma GCC visibility push(hidden)

/*
 * Queues a READY thread for admission if its call has brought a new request and it has no lease.
 * Returns false if the thread may run at once.
 */
bool hold_back(struct carrier *carrier, struct thread *thread);
/*
 * Admits the threads that have a signal, a recall or a close() to deal with. Those cannot wait for
 * their turn, which may take seconds.
 */
void release_alerted(struct carrier *carrier);
/* The scheduler calls the first before each round, and the second after it. */
void admit(struct carrier *carrier, uint64_t now);
void weigh_turns(struct carrier *carrier, uint64_t ns, uint64_t switches);

#pragma GCC visibility pop

#endif
