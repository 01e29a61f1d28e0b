/* SPDX-License-Identifier: MIT */
/* Comparing a thread with the carriers on the user engine, where the kernel cannot do it for us. */
#ifndef THREADS_LIKENESS_H
#define THREADS_LIKENESS_H

#include "carrier.h"

#pragma GCC visibility push(hidden)

/* For the loader. Returns why no thread could ever be compared, or NULL. */
const char *prepare_to_compare(void);
/* Records the rights that all threads inherit. Call it just before making the second thread. */
void note_first_rights(void);

/*
 * Takes the fingerprint of a thread that is about to leave home. This and the next function return
 * FLEXSC_DIFFERS_* bits.
 */
long examine_self(struct thread *thread);
long compare_with_carrier(struct carrier *carrier, struct thread *thread);
/* Whether the thread is in the caller's cgroups, as far as can be seen. */
bool shares_cgroups(pid_t tid);
bool is_asleep(pid_t tid);

#pragma GCC visibility pop

#endif
