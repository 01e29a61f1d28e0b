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

/* For the carrier itself. */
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

/* A thread that leaves home or its carrier is queued a moment before its context is saved. */
void *await_context(struct thread *thread);
/* Runs others until someone makes the thread ready. */
void switch_away(struct carrier *carrier, struct thread *thread);
/*
 * A wait has two halves, so that the first can be under a futex's lock. It lasts until end_wait(),
 * a recall, or a deadline on CLOCK_MONOTONIC. The thread may be at home when it is over.
 */
void begin_wait(struct carrier *carrier, struct thread *thread, uint64_t deadline);
void await_wake(struct carrier *carrier, struct thread *thread);
/* `here` is the caller's carrier, or NULL. Returns a carrier to nudge, or NULL. */
struct carrier *end_wait(struct thread *thread, struct carrier *here);
void send_nudge(struct carrier *carrier);
/* Returns a carrier to nudge, or NULL. */
struct carrier *enqueue(struct carrier *carrier, struct thread *thread);
void requeue(struct carrier *carrier, struct thread *thread);

/* For the scheduler. */
void open_inbox(struct carrier *carrier);
/* Sends home those that may not run here. */
void check_ready_threads(struct carrier *carrier);
void run_round(struct carrier *carrier);

#pragma GCC visibility pop

#endif
