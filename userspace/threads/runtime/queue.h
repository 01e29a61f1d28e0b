/* SPDX-License-Identifier: MIT */
/* Run queues: waiting, waking and switching. */
#ifndef THREADS_QUEUE_H
#define THREADS_QUEUE_H

#include "carrier.h"

#pragma GCC visibility push(hidden)

static inline void append(struct run_queue *queue, struct thread *thread)
{
    thread->next = NULL;
    *queue->last = thread;
    queue->last = &thread->next;
}

/* Only the carrier itself may call this. Other tasks use enqueue(). */
static inline void make_ready(struct carrier *carrier, struct thread *thread)
{
    append(&carrier->ready, thread);
    carrier->count++;
}

static inline struct thread *take_first(struct run_queue *queue)
{
    struct thread *thread = queue->first;

    if (!(queue->first = thread->next))
        queue->last = &queue->first;
    return thread;
}

static inline struct thread *take_ready(struct carrier *carrier)
{
    carrier->count--;
    return take_first(&carrier->ready);
}

/*
 * Waits until the thread's context has been saved, and returns it. A thread that leaves its home or
 * its carrier is queued a moment before that.
 */
void *await_context(struct thread *thread);
/* Runs other threads until someone makes this one ready. */
void switch_away(struct carrier *carrier, struct thread *thread);
/*
 * A wait has two halves, so that the first can run under a futex bucket's lock. It lasts until
 * end_wait(), a recall, or a deadline on CLOCK_MONOTONIC. The thread may be at home afterwards.
 */
void begin_wait(struct carrier *carrier, struct thread *thread, uint64_t deadline);
void await_wake(struct carrier *carrier, struct thread *thread);
/*
 * Makes a WAITING thread ready. `here` is the caller's carrier, or NULL. Returns a carrier to pass
 * to send_nudge(), or NULL.
 */
struct carrier *end_wait(struct thread *thread, struct carrier *here);
/* Wakes a sleeping carrier. NULL is ignored. */
void send_nudge(struct carrier *carrier);
/* Puts a thread in a carrier's inbox. Returns the carrier if it needs send_nudge(), or NULL. */
struct carrier *enqueue(struct carrier *carrier, struct thread *thread);
void requeue(struct carrier *carrier, struct thread *thread);

/* The rest are for the scheduler. This moves the threads in the inbox to the ready queue. */
void open_inbox(struct carrier *carrier);
/* Sends home the ready threads that may not run on this carrier. */
void check_ready_threads(struct carrier *carrier);
void run_round(struct carrier *carrier);

#pragma GCC visibility pop

#endif
