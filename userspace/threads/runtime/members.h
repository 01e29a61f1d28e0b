/* SPDX-License-Identifier: MIT */
/* Which threads may use the carriers. */
#ifndef THREADS_MEMBERS_H
#define THREADS_MEMBERS_H

#include "routes.h"

#pragma GCC visibility push(hidden)

void adopt(struct thread *thread);
bool is_borrower(struct thread *thread);
/* The thread must be at home. */
void resign(struct thread *thread);

/* These need process.lock. */
struct thread *find_thread(pid_t tid);
void resign_locked(struct thread *thread);
/* Makes the thread with this ID, or with 0 every thread, resign. */
void banish(pid_t tid, const char *reason);

/* identity.c: makes the call. If that succeeds, the thread with this ID, or with 0 the caller,
 * stays. */
long make_then_stay(struct thread *thread, struct frame *frame, pid_t tid, const char *reason);

#pragma GCC visibility pop

#endif
