/* SPDX-License-Identifier: MIT */
/*
 * Where a thread is. docs/design.md draws the states and the moves between them.
 *
 * A thread that is WAITING belongs to whoever first makes it READY: a waker, its timer or a recall.
 * In any other state it has one owner, who alone may move it on. That is its home while it is
 * AT_HOME or RETURNING, and otherwise the carrier that holds it.
 */
#ifndef THREADS_STATE_H
#define THREADS_STATE_H

#include <stdint.h>

#include "lock.h"

enum state {
    AT_HOME,   /* on its own kernel task */
    READY,     /* in a carrier's queue or inbox */
    RUNNING,   /* on a carrier */
    POSTED,    /* its call has been posted */
    CANCELLED, /* as POSTED, and the call is being cancelled */
    WAITING,   /* for a futex, or in a short sleep */
    RETURNING, /* its home has been woken to take it back */
};

/* Returns false if `from` is WAITING, and another task has changed the state first. */
static inline __attribute__((always_inline)) bool change_state(uint8_t *state, enum state from,
                                                               enum state to)
{
    if (from == WAITING)
        return CHANGE(*state, from, to);
    if (unlikely(*state != from))
        __builtin_trap();
    /*
     * The exchange is a full barrier. A thread sets WAITING and then reads `attention`, while
     * call_attention() sets `attention` and then reads the state, so one sees the other.
     */
    if (to == WAITING)
        EXCHANGE(*state, to);
    else
        STORE(*state, to);
    return true;
}

#endif
