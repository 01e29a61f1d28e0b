/* SPDX-License-Identifier: MIT */
/* Moving a thread between its own kernel task and the carriers. */
#ifndef THREADS_HOME_H
#define THREADS_HOME_H

#include "load.h"

#pragma GCC visibility push(hidden)

/* Returns false if the thread has to stay. With `insist`, it waits if carriers are closing. */
bool leave_home(struct thread *thread, bool insist);
void go_home(struct thread *thread);
/* For the scheduler, once the thread's context is saved. */
void send_home(struct carrier *carrier, struct thread *thread, enum state from);
void arrive_home(struct thread *thread);
/* Makes the rest of a wait that began on a carrier. Any signal makes it give -EINTR.
 */
long finish_at_home(struct thread *thread, const struct flexsc__call *call);
/*
 * The same with the user engine, for a wait that merely lasted too long there. A signal is held, so
 * none of the program runs, and the thread can go straight back with the portrait that it has.
 */
long wait_as_errand(struct thread *thread, const struct flexsc__call *call);
void evict(struct carrier *carrier, ucontext_t *context);
_Noreturn void resume_evicted(struct thread *thread);
void free_home(struct thread *thread);

/* Sets a bit of thread.attention, and sees that the thread finds it wherever it is. */
void call_attention(struct thread *thread, int reason);

/* The carriers are closing, and some call that cannot be made again is keeping them. */
static inline bool are_lingering(void)
{
    return LOAD(process.sweeps_while_closing) > 8;
}

/* Returns false, with the thread at home, if that is where it should make its call. */
static inline bool get_on_carrier(struct thread *thread)
{
    return likely(thread->carrier) || (time_to_leave(thread) && leave_home(thread, false));
}

/* The same before a posted call. Where every call is to be posted, it waits for the next carriers.
 */
static inline bool get_ready_to_post(struct thread *thread)
{
    return likely(thread->carrier) ||
           (time_to_leave(thread) && leave_home(thread, !settings.min_batch));
}

#pragma GCC visibility pop

#endif
