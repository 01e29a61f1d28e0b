/* SPDX-License-Identifier: MIT */
/* Moving a thread between its own kernel task and the carriers. */
#ifndef THREADS_HOME_H
#define THREADS_HOME_H

#include "load.h"

#pragma GCC visibility push(hidden)

/* Returns false if the thread has to stay. */
bool leave_home(struct thread *thread);
void go_home(struct thread *thread);
void summon_home(struct thread *thread);
void evict(struct carrier *carrier, ucontext_t *context);
_Noreturn void resume_evicted(struct thread *thread);
void free_home(struct thread *thread);

/* recall.c */
void pause_briefly(void);
/* Sets a bit of thread.attention, and sees that the thread finds it wherever it is. */
void call_attention(struct thread *thread, int reason);
/*
 * Brings every thread home and stops the carriers, unless a call that cannot be made again is
 * blocked. It returns holding process.lock, and nobody leaves home until end_recall() drops that.
 */
void recall_all(void);
void end_recall(void);

/* Returns false, with the thread at home, if that is where it should make its call. */
static inline bool get_on_carrier(struct thread *thread)
{
    if (unlikely(!thread->carrier))
        return time_to_leave(thread) && leave_home(thread);
    if (likely(!resting()))
        return true;
    go_home(thread);
    return false;
}

#pragma GCC visibility pop

#endif
