/* SPDX-License-Identifier: MIT */
/* The program's threads, and which of them may use the carriers. */
#ifndef THREADS_MEMBERS_H
#define THREADS_MEMBERS_H

#include "routes.h"

#pragma GCC visibility push(hidden)

#define OWN_RIGHTS "a thread has its own credentials, descriptors or namespaces"

void adopt(struct thread *thread);
bool is_borrower(struct thread *thread);
/* The caller holds process.lock. */
struct thread *find_thread(pid_t tid);

/* The reason why no thread may leave home, or NULL. A child of fork keeps it. */
extern const char *why_all_stay;

/*
 * These bring one thread home, keep one there for good, and keep all there. The caller is at home.
 * Each waits for the threads concerned to stop running on carriers.
 */
void recall(pid_t tid);
void keep_home(pid_t tid, const char *reason);
void keep_all_home(const char *reason);
/* Handles a thread that a carrier has found to differ from it, by these FLEXSC_DIFFERS_* bits. */
void note_difference(struct thread *thread, long differences);

/* Keeps a thread that differs at home for many calls, before it may try the carriers again. */
void stay_for_a_while(struct thread *thread, long differences);

/* identity.c */
extern bool has_real_time_threads;
bool is_real_time(pid_t tid);
/*
 * On the user engine, these two do what a FlexSC kernel does before it installs a filter: they fill
 * in `notice`, and wait for the runtime's tasks to end.
 */
void announce_filter(const struct thread *thread, bool for_all);
void await_no_tasks(void);
/* Checks a call that a carrier caught outside libc, in case it installs a seccomp filter. */
void note_raw_call(struct thread *thread, long nr, uint64_t first, uint64_t second);
/* Makes the call at home. If it succeeds, thread `tid` (0 for the caller) stays home for good. */
long make_then_stay(struct thread *thread, struct frame *frame, pid_t tid, const char *reason);

#pragma GCC visibility pop

#endif
