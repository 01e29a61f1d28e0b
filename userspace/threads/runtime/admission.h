/* SPDX-License-Identifier: MIT */
/* Keeping few connections live at once. */
#ifndef THREADS_ADMISSION_H
#define THREADS_ADMISSION_H

#include "carrier.h"

#pragma GCC visibility push(hidden)

/* The thread is READY, with the result of its call. Returns false if it may run at once. */
bool hold_back(struct carrier *carrier, struct thread *thread);
/* The wait can last for seconds, which is too long for a signal, a recall or a close(). */
void release_alerted(struct carrier *carrier);
/* For the scheduler, before and after each round. */
void admit(struct carrier *carrier, uint64_t now);
void weigh_turns(struct carrier *carrier, uint64_t ns, uint64_t switches);

#pragma GCC visibility pop

#endif
