/* SPDX-License-Identifier: MIT */
/*
 * Moving a thread between its home, which is its own kernel task, and the carriers. A trip is one
 * move home and back.
 */
#ifndef THREADS_HOME_H
#define THREADS_HOME_H

#include "load.h"

#pragma GCC visibility push(hidden)

/*
 * Moves the thread to a carrier, or returns false if it has to stay. With `insist`, it waits for
 * new carriers if the present ones are closing.
 */
bool leave_home(struct thread *thread, bool insist);
void go_home(struct thread *thread);
/* Wakes the thread's home. The scheduler calls this once the thread's context is saved. */
void send_home(struct carrier *carrier, struct thread *thread, enum state from);
void arrive_home(struct thread *thread);
/* Finishes at home a wait that began on a carrier. Any signal makes it return -EINTR. */
long finish_at_home(struct thread *thread, const struct flexsc__call *call);
/*
 * Like finish_at_home(), for a wait that merely lasted too long on the user engine. Signals are
 * held, so none of the program runs and its rights cannot change. The thread can thus return to a
 * carrier without a new fingerprint. Such a trip is called an errand.
 */
long wait_as_errand(struct thread *thread, const struct flexsc__call *call);
void evict(struct carrier *carrier, ucontext_t *context);
_Noreturn void resume_evicted(struct thread *thread);
void free_home(struct thread *thread);

/* Sets a bit of thread.attention, and wakes or interrupts the thread so that it notices. */
void call_attention(struct thread *thread, int reason);

/* Whether the carriers have long been closing, held up by a call that cannot be restarted. */
static inline bool are_lingering(void)
{
    return LOAD(process.sweeps_while_closing) > 8;
}

/* Returns false, with the thread at home, if that is where it should make its call. */
static inline bool get_on_carrier(struct thread *thread)
{
    return likely(thread->carrier) || (time_to_leave(thread) && leave_home(thread, false));
}

/* Like get_on_carrier(), but if every call is to be posted, it waits for the next carriers. */
static inline bool get_ready_to_post(struct thread *thread)
{
    return likely(thread->carrier) ||
           (time_to_leave(thread) && leave_home(thread, !settings.min_batch));
}

#pragma GCC visibility pop

#endif
