// SPDX-License-Identifier: MIT
/*
 * Run queues: parking, waking, switching and stealing.
 *
 * Whoever changes a thread's bell from PARKED owns the thread until it is in a queue. Work packs
 * onto the carriers that are awake, since waking another costs a trap and makes batches smaller.
 */
#include "runtime.h"

static inline void push(struct carrier *carrier, struct thread *thread)
{
    thread->next = NULL;
    *carrier->last = thread;
    carrier->last = &thread->next;
    carrier->count++;
}

static inline struct thread *unlink_thread(struct carrier *carrier, struct thread **link)
{
    struct thread *thread = *link;

    if (!(*link = thread->next))
        carrier->last = link;
    carrier->count--;
    return thread;
}

/* A thread that is leaving home is queued a moment before its context is saved. */
static __attribute__((noinline)) void *await_context(struct thread *thread)
{
    void *sp;

    while (!(sp = LOAD(thread->sp)))
        RAW(SYS_sched_yield);
    return sp;
}

static inline void run(struct carrier *carrier, struct thread *next, void **save)
{
    void *sp = LOAD(next->sp);

    if (unlikely(!sp))
        sp = await_context(next);
    next->sp = NULL;
    carrier->current = next;
    carrier->tally.switches++;
    load_tls(carrier, next);
    switch_context(save, sp);
}

/* Called with the lock held, which it drops. */
static inline __attribute__((always_inline)) void switch_away(struct carrier *carrier,
                                                              struct thread *thread)
{
    if (unlikely(--carrier->budget < 0 || !carrier->first)) {
        unlock(&carrier->lock);
        carrier->current = NULL;
        switch_context(&thread->sp, carrier->sp);
        return;
    }
    struct thread *next = unlink_thread(carrier, &carrier->first);

    unlock(&carrier->lock);
    if (likely(next != thread))
        run(carrier, next, &thread->sp);
}

/* For the scheduler. It returns when the queue or the budget is used up. */
void run_round(struct carrier *carrier)
{
    lock(&carrier->lock);
    struct thread *next = carrier->first ? unlink_thread(carrier, &carrier->first) : NULL;

    unlock(&carrier->lock);
    if (next)
        run(carrier, next, &carrier->sp);
}

static void park_at_home(struct thread *thread, uint64_t deadline)
{
    struct timespec until = to_timespec(deadline);

    if (CHANGE(thread->bell, AWAKE, PARKED_AT_HOME))
        RAW(SYS_futex, &thread->bell, FUTEX_WAIT_BITSET_PRIVATE, PARKED_AT_HOME,
            deadline == NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
}

void park(struct thread *thread, uint64_t deadline)
{
    struct carrier *carrier = thread->carrier;

    if (unlikely(!carrier)) {
        park_at_home(thread, deadline);
    } else {
        lock(&carrier->lock);
        if (likely(CHANGE(thread->bell, AWAKE, PARKED))) {
            if (deadline != NEVER)
                timer_add(&carrier->timers, &thread->timer, deadline);
            switch_away(carrier, thread);
        } else {
            unlock(&carrier->lock);
        }
    }
    /* A full barrier, before the caller looks again at what it waits for. */
    EXCHANGE(thread->bell, AWAKE);
}

/* Returns the ID of a sleeping carrier, which the caller wakes so that it steals. */
pid_t recruit(struct carrier *carrier)
{
    carrier->recruited = true;
    for (unsigned i = 0; i < process.nr_carriers; i++) {
        struct carrier *other = carrier_at(i);

        if (other != carrier && LOAD(other->asleep) && EXCHANGE(other->asleep, false))
            return other->tid;
    }
    return 0;
}

/* Called with the lock held, which it drops. */
static pid_t push_and_unlock(struct carrier *carrier, struct thread *thread)
{
    pid_t wake = 0;

    push(carrier, thread);
    if (LOAD(carrier->asleep) && EXCHANGE(carrier->asleep, false))
        wake = carrier->tid;
    else if (carrier->count >= carrier->enough && !carrier->recruited)
        wake = recruit(carrier);
    unlock(&carrier->lock);
    return wake;
}

pid_t enqueue(struct carrier *carrier, struct thread *thread)
{
    lock(&carrier->lock);
    thread->carrier = carrier;
    return push_and_unlock(carrier, thread);
}

struct nudge unpark(struct thread *thread, struct carrier *here)
{
    int bell = EXCHANGE(thread->bell, RUNG);

    if (bell != PARKED)
        return (struct nudge){.home = bell == PARKED_AT_HOME ? &thread->bell : NULL};

    struct carrier *carrier = thread->carrier;

    lock(&carrier->lock);
    if (thread->timer.deadline)
        timer_remove(&thread->timer);
    if (here && LOAD(carrier->asleep) && !thread->posted) {
        unlock(&carrier->lock);
        return (struct nudge){.carrier = enqueue(here, thread)};
    }
    return (struct nudge){.carrier = push_and_unlock(carrier, thread)};
}

void unpark_locked(struct thread *thread)
{
    if (EXCHANGE(thread->bell, RUNG) == PARKED)
        push(thread->carrier, thread);
}

/* The sleeper may be gone by now. At worst, that wakes another for nothing. */
void send_nudge(struct nudge nudge)
{
    if (nudge.carrier)
        RAW(FLEXSC_NR_WAIT, FLEXSC_WAIT_WAKE, nudge.carrier, NULL);
    if (nudge.home)
        kernel_wake(nudge.home);
}

/* Takes half of a backlog. Returns false if there is none. */
bool steal(struct carrier *thief)
{
    struct thread *loot = NULL, **end = &loot;

    for (unsigned i = 0; i < process.nr_carriers && !loot; i++) {
        struct carrier *victim = carrier_at(i);

        if (victim == thief || LOAD(victim->count) < LOAD(victim->enough))
            continue;
        lock(&victim->lock);
        unsigned wanted = (victim->count + 1) / 2;

        for (struct thread **link = &victim->first; *link && wanted;) {
            if ((*link)->posted || !LOAD((*link)->sp)) {
                link = &(*link)->next;
                continue;
            }
            *end = unlink_thread(victim, link);
            (*end)->carrier = thief;
            end = &(*end)->next;
            wanted--;
        }
        *end = NULL;
        unlock(&victim->lock);
    }
    if (!loot)
        return false;

    lock(&thief->lock);
    for (struct thread *next; loot; loot = next) {
        next = loot->next;
        push(thief, loot);
        thief->tally.steals++;
    }
    unlock(&thief->lock);
    return true;
}

/* Goes to the back of the queue. A flush that is due comes before the thread's next turn. */
inline __attribute__((always_inline)) void requeue(struct thread *thread)
{
    struct carrier *carrier = thread->carrier;

    lock(&carrier->lock);
    if (unlikely(carrier->must_flush) && carrier->budget > (int)carrier->count)
        carrier->budget = (int)carrier->count;
    push(carrier, thread);
    switch_away(carrier, thread);
}

/* The thread may be waiting for a posted call, or for a thread that is at home on this core. */
long route_yield(struct thread *thread, struct frame *frame)
{
    if (!get_on_carrier(thread))
        return NATIVE;

    struct carrier *carrier = thread->carrier;

    (void)frame;
    if (unlikely(flexsc__unread(&carrier->core)))
        carrier->must_flush = true;
    else if (unlikely(!LOAD(carrier->count)))
        RAW(SYS_sched_yield);
    requeue(thread);
    return 0;
}
