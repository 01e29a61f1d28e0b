/* SPDX-License-Identifier: MIT */
/* Run queues: parking, waking and switching. */
#ifndef THREADS_QUEUE_H
#define THREADS_QUEUE_H

#include "carrier.h"

#pragma GCC visibility push(hidden)

/* A trap that wakes someone, left until no lock is held. */
struct nudge {
    pid_t carrier;
    int *home;
};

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

/* Runs others until someone makes the thread ready. */
void switch_away(struct carrier *carrier, struct thread *thread);
/* Sleeps until unpark() or the deadline, on CLOCK_MONOTONIC. It may also return for no reason. */
void park(struct thread *thread, uint64_t deadline);
/* `here` is the caller's carrier, or NULL. */
struct nudge unpark(struct thread *thread, struct carrier *here);
void send_nudge(struct nudge nudge);
/* Returns the ID of a carrier to wake, or 0. */
pid_t enqueue(struct carrier *carrier, struct thread *thread);
void requeue(struct thread *thread);

/* For the scheduler. */
void open_inbox(struct carrier *carrier);
void share_backlog(struct carrier *carrier);
void run_round(struct carrier *carrier);

#pragma GCC visibility pop

#endif
