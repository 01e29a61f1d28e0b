/* SPDX-License-Identifier: MIT */
/* The program's threads, and which of them may use the carriers. */
#ifndef THREADS_MEMBERS_H
#define THREADS_MEMBERS_H

#include "routes.h"

#pragma GCC visibility push(hidden)

#define OWN_RIGHTS "a thread has its own credentials, descriptors or namespaces"

void adopt(struct thread *thread);
bool is_borrower(struct thread *thread);
/* It needs process.lock. */
struct thread *find_thread(pid_t tid);

/* Why no thread leaves home, or NULL. A child of fork keeps it. */
extern const char *why_all_stay;

/* These three are for a thread at home. They return once no thread that they concern runs on a
 * carrier. */
void recall(pid_t tid);
void keep_home(pid_t tid, const char *reason);
void keep_all_home(const char *reason);
/* For a carrier that has found the thread to differ from it, by these FLEXSC_DIFFERS_* bits. */
void note_difference(struct thread *thread, long differences);

/* The same for a thread that has found so itself, and that no other carriers would suit. */
void stay_for_a_while(struct thread *thread, long differences);

/* identity.c */
extern bool has_real_time_threads;
bool is_real_time(pid_t tid);
/* With the user engine, these two do what our kernel does before it installs a filter. */
void announce_filter(const struct thread *thread, bool for_all);
void await_no_tasks(void);
/* For a carrier that has caught a call from outside libc, before the thread makes it at home. */
void note_raw_call(struct thread *thread, long nr, uint64_t first, uint64_t second);
/* Makes the call. If that succeeds, the thread with this ID, or with 0 the caller, stays at home.
 */
long make_then_stay(struct thread *thread, struct frame *frame, pid_t tid, const char *reason);

#pragma GCC visibility pop

#endif
