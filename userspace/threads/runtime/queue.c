// SPDX-License-Identifier: MIT
/*
 * A carrier's queue of ready threads is its own, so a posted call takes no atomic operation. Others
 * reach it through its inbox.
 */
#include "queue.h"

#include "balance.h"
#include "deadlines.h"
#include "entry.h"
#include "home.h"
#include "routes.h"
#include "tls.h"

enum {
    /* The cache lines to prefetch: a saved context, and the frames that lead back into libc. */
    LINES_OF_STACK = 10
};

void open_inbox(struct carrier *carrier)
{
    if (!LOAD(carrier->inbox.first))
        return;
    lock(&carrier->lock);
    for (struct thread *thread = carrier->inbox.first, *next; thread; thread = next) {
        next = thread->next;
        make_ready(carrier, thread);
    }
    carrier->inbox = (struct run_queue){.last = &carrier->inbox.first};
    unlock(&carrier->lock);
}

__attribute__((noinline)) void *await_context(struct thread *thread)
{
    void *sp;

    while (!(sp = LOAD(thread->sp)))
        RAW(SYS_sched_yield);
    return sp;
}

static inline void fetch_ahead(const struct thread *thread)
{
    const char *stack = LOAD(thread->sp);

    __builtin_prefetch(thread->next);
    __builtin_prefetch((const void *)thread_pointer(thread));
#pragma GCC unroll 16
    for (long line = 0; line < LINES_OF_STACK; line++)
        __builtin_prefetch(stack + 64 * line);
}

static inline void run(struct carrier *carrier, struct thread *next, void **save)
{
    void *sp = LOAD(next->sp);

    if (unlikely(!sp))
        sp = await_context(next);
    next->sp = NULL;
    change_state(&next->state, READY, RUNNING);
    carrier->current = next;
    carrier->tally.switches++;
    load_tls(carrier, next);
    switch_context(save, sp);
}

static inline __attribute__((always_inline)) void run_next(struct carrier *carrier,
                                                           struct thread *thread, bool far)
{
    if (unlikely(--carrier->budget < 0 || !carrier->ready.first ||
                 carrier->ready.first->checked != carrier->epoch)) {
        carrier->current = NULL;
        switch_context(&thread->sp, carrier->sp);
        return;
    }
    struct thread *next = take_ready(carrier);

    if (far && carrier->ready.first)
        fetch_ahead(carrier->ready.first);
    if (likely(next != thread))
        run(carrier, next, &thread->sp);
    else
        change_state(&thread->state, READY, RUNNING);
}

void switch_away(struct carrier *carrier, struct thread *thread)
{
    run_next(carrier, thread, true);
}

/* Nothing is done while the first thread is checked, since a round stops at one that is not. */
void check_ready_threads(struct carrier *carrier)
{
    if (likely(!carrier->count || carrier->ready.first->checked == carrier->epoch))
        return;
    for (unsigned left = carrier->count; left; left--) {
        struct thread *thread = take_ready(carrier);

        await_context(thread);
        if (may_carry(carrier, thread))
            make_ready(carrier, thread);
        else
            send_home(carrier, thread, READY);
    }
}

/* Returns when the ready queue or the round's budget is used up. */
void run_round(struct carrier *carrier)
{
    if (carrier->ready.first && carrier->ready.first->checked == carrier->epoch)
        run(carrier, take_ready(carrier), &carrier->sp);
}

void begin_wait(struct carrier *carrier, struct thread *thread, uint64_t deadline)
{
    thread->timed = deadline != NEVER;
    if (thread->timed) {
        lock(&carrier->lock);
        timer_add(&carrier->timers, &thread->timer, deadline);
        unlock(&carrier->lock);
    }
    change_state(&thread->state, RUNNING, WAITING);
}

void await_wake(struct carrier *carrier, struct thread *thread)
{
    if (unlikely(LOAD(thread->attention)))
        send_nudge(end_wait(thread, carrier));
    switch_away(carrier, thread);
}

struct carrier *enqueue(struct carrier *carrier, struct thread *thread)
{
    lock(&carrier->lock);
    thread->carrier = carrier;
    append(&carrier->inbox, thread);
    bool wakes = LOAD(carrier->asleep) && EXCHANGE(carrier->asleep, false);

    unlock(&carrier->lock);
    return wakes ? carrier : NULL;
}

/*
 * A thread runs where it last ran. It moves to its waker's carrier if the waker is a feeder, or if
 * its own carrier sleeps, since waking that would cost a trap and make batches smaller.
 */
static struct carrier *carrier_for(const struct thread *thread, struct carrier *here)
{
    struct carrier *own = thread->carrier;

    if (!here || here == own || !LOAD(thread->sp))
        return own;
    return LOAD(own->asleep) || (here->current && here->current->feeds) ? here : own;
}

struct carrier *end_wait(struct thread *thread, struct carrier *here)
{
    if (!change_state(&thread->state, WAITING, READY))
        return NULL;
    if (thread->timed) {
        lock(&thread->carrier->lock);
        if (thread->timer.deadline)
            timer_remove(&thread->timer);
        unlock(&thread->carrier->lock);
    }
    /* The waker's carrier is awake, so it will find the feeder if no other does. */
    if (unlikely(thread->feeds) && here && free_feeder(thread))
        return rouse_sleeper();
    struct carrier *carrier = carrier_for(thread, here);

    if (carrier != here)
        return enqueue(carrier, thread);
    thread->carrier = here;
    make_ready(here, thread);
    return NULL;
}

/* The carrier may have exited by now. At worst, another is woken for nothing. */
void send_nudge(struct carrier *carrier)
{
    struct flexsc__call wake;

    /* The user engine's wake-up needs a descriptor that this task may lack. A signal needs none. */
    if (carrier && flexsc__prepare_wake(&carrier->core, &wake) && make(&wake) < 0 &&
        is_on_user_engine())
        kick(carrier);
}

/* Puts the thread at the back of the queue. It may be at home when this returns. */
inline __attribute__((always_inline)) void requeue(struct carrier *carrier, struct thread *thread)
{
    /* If a flush is due, end the round before this thread's next turn. */
    if (unlikely(carrier->must_flush) && carrier->budget > (int)carrier->count)
        carrier->budget = (int)carrier->count;
    change_state(&thread->state, RUNNING, READY);
    make_ready(carrier, thread);
    run_next(carrier, thread, false);
}

/* The thread may be waiting for a posted call, or for a thread that is at home on this core. */
long route_yield(struct thread *thread, struct frame *frame)
{
    if (!get_on_carrier(thread))
        return NATIVE;

    struct carrier *carrier = thread->carrier;

    (void)frame;
    if (unlikely(!carrier->count)) {
        open_inbox(carrier);
        if (!carrier->count && !flexsc__unread(&carrier->core))
            RAW(SYS_sched_yield);
    }
    if (unlikely(flexsc__unread(&carrier->core)))
        carrier->must_flush = true;
    requeue(carrier, thread);
    return 0;
}
