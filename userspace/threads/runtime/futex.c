// SPDX-License-Identifier: MIT
/*
 * Private futexes. The kernel's futexes stay authoritative: a wait on a carrier is a wait in the
 * kernel that has not yet begun, and it begins there after a few sweeps. So a wake-up that the
 * runtime does not see is late, but never lost. One that it sees goes both to the carriers' waiters
 * and to the kernel's.
 */
#include "deadlines.h"
#include "home.h"
#include "members.h"
#include "queue.h"
#include "signals.h"

enum {
    /* The waits that a thread makes at home after it has missed a wake-up. */
    WAITS_AT_HOME = 1024,
    MAX_MISSES = 10,
    /* One wake-up in this many goes to the kernel first, so that its waiters cannot starve. */
    KERNEL_FIRST = 8,
};

static struct bucket *bucket_for(const int *futex)
{
    return &process.buckets[((uintptr_t)futex * 0x9e3779b97f4a7c15UL >> 32) % NR_BUCKETS];
}

static void add_waiter(struct bucket *bucket, struct thread *thread)
{
    thread->next_waiter = NULL;
    thread->previous_waiter = bucket->last;
    *(bucket->last ? &bucket->last->next_waiter : &bucket->first) = thread;
    bucket->last = thread;
    thread->in_bucket = true;
}

static void remove_waiter(struct bucket *bucket, struct thread *thread)
{
    struct thread *next = thread->next_waiter, *previous = thread->previous_waiter;

    *(previous ? &previous->next_waiter : &bucket->first) = next;
    *(next ? &next->previous_waiter : &bucket->last) = previous;
}

/* Returns 0 if the thread was woken, -EAGAIN if the word differs, or else NATIVE. */
static long wait_on_carrier(struct thread *thread, const int *futex, int value, uint64_t until)
{
    struct bucket *bucket = bucket_for(futex);
    struct carrier *carrier = thread->carrier;

    lock(&bucket->lock);
    if (LOAD(*futex) != value) {
        unlock(&bucket->lock);
        return -EAGAIN;
    }
    thread->futex = futex;
    thread->sweeps_waited = 0;
    add_waiter(bucket, thread);
    begin_wait(carrier, thread, until);
    unlock(&bucket->lock);
    await_wake(carrier, thread);

    if (likely(!LOAD(thread->in_bucket)))
        return 0;
    /* A wake-up that races with the deadline or a signal wins, so that it is never lost. */
    lock(&bucket->lock);
    bool woken = !thread->in_bucket;

    if (!woken)
        remove_waiter(bucket, thread);
    unlock(&bucket->lock);
    return woken ? 0 : NATIVE;
}

/*
 * Returns how many waits to make at home after a missed wake-up. On the user engine each costs a
 * trip, and the miss may be false, since the word may have changed for another waiter. So there the
 * number starts at 0, and doubles with each miss in a row.
 */
static uint16_t waits_after_a_miss(struct thread *thread)
{
    if (!is_on_user_engine())
        return WAITS_AT_HOME;
    thread->misses += thread->misses < MAX_MISSES;
    return (1U << (thread->misses - 1)) - 1;
}

/* A wait has missed a wake-up if it lasted its full time on the carriers and the word changed. */
static void check_for_missed_wake(struct thread *thread, const uint64_t *args)
{
    if (thread->sweeps_waited >= settings.wait_sweeps &&
        RAW(SYS_futex, args[0], FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, args[0], args[2]) == -EAGAIN)
        thread->waits_at_home = waits_after_a_miss(thread);
}

static long wait_for_the_time_left(struct thread *thread, const uint64_t *args,
                                   const struct deadline *deadline)
{
    struct timespec until = to_timespec(deadline->ns);
    const struct flexsc__call call = {
        SYS_futex,
        {args[0],
         FUTEX_WAIT_BITSET_PRIVATE | (deadline->clock == CLOCK_REALTIME ? FUTEX_CLOCK_REALTIME : 0),
         args[2], args[3] ? (uintptr_t)&until : 0, 0, thread->bitset}};

    if (!is_on_user_engine())
        return finish_at_home(thread, &call);
    long result = wait_as_errand(thread, &call);

    return result == -EINTR && !args[3] && signalled(thread) ? restart_or_fail(thread) : result;
}

static long route_wait(struct thread *thread, const uint64_t *args, bool with_bitset)
{
    const int *futex = (const int *)args[0];
    clockid_t clock = args[1] & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    struct deadline deadline = {.ns = NEVER};

    thread->bitset = with_bitset ? args[5] : FUTEX_BITSET_MATCH_ANY;
    if (!thread->bitset || (args[3] && !read_deadline(&deadline, args[3], clock, with_bitset)))
        return NATIVE;
    if (unlikely(thread->waits_at_home)) {
        thread->waits_at_home--;
        return thread->carrier && is_on_user_engine()
                   ? wait_for_the_time_left(thread, args, &deadline)
                   : NATIVE;
    }
    if (!get_on_carrier(thread))
        return NATIVE;
    /* If the word cannot be read, the fault comes here, while no lock is held. */
    if (LOAD(*futex) != (int)args[2])
        return -EAGAIN;

    long result = wait_on_carrier(thread, futex, (int)args[2], wake_time(&deadline));

    if (!result && unlikely(thread->misses))
        thread->misses = 0;
    if (likely(result != NATIVE))
        return result;
    if (has_passed(&deadline))
        return -ETIMEDOUT;
    if (signalled(thread))
        return args[3] ? -EINTR : restart_or_fail(thread);
    check_for_missed_wake(thread, args);
    if ((args[3] && !with_bitset) || is_on_user_engine())
        return wait_for_the_time_left(thread, args, &deadline);
    return NATIVE;
}

static int wake_on_carriers(struct carrier *here, const int *futex, int count, uint32_t bitset)
{
    struct bucket *bucket = bucket_for(futex);
    struct carrier *last_nudge = NULL;
    int woken = 0;

    lock(&bucket->lock);
    for (struct thread *thread = bucket->first, *next; thread && woken < count; thread = next) {
        next = thread->next_waiter;
        if (thread->futex != futex || !(thread->bitset & bitset))
            continue;
        remove_waiter(bucket, thread);
        struct carrier *nudge = end_wait(thread, here);

        /* From here on, the thread may exit. */
        STORE(thread->in_bucket, false);
        woken++;
        if (here)
            note_handover(here);
        if (nudge)
            send_nudge(EXCHANGE(last_nudge, nudge));
    }
    unlock(&bucket->lock);
    /* The last carrier is woken after the unlock, or its thread could find the bucket locked. */
    send_nudge(last_nudge);
    return woken;
}

static long wake_in_kernel(const int *futex, int count, uint32_t bitset)
{
    long woken = count ? RAW(SYS_futex, futex, FUTEX_WAKE_BITSET_PRIVATE, count, 0, 0, bitset) : 0;

    return woken > 0 ? woken : 0;
}

static long route_wake(struct thread *thread, const uint64_t *args, uint32_t bitset)
{
    const int *futex = (const int *)args[0];
    /* The kernel wakes one waiter even if it is asked for none. */
    int count = (int)args[2] > 0 ? (int)args[2] : 1, woken = 0;

    /*
     * Pairs with the increment of `nr_away` by a thread that leaves home, and then reads the futex
     * word in order to wait.
     */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (!bitset || (!thread->carrier && (!LOAD(process.nr_away) || is_confined(thread))))
        return NATIVE;

    /* Only the kernel knows which waiter has the highest priority. */
    bool kernel_first = ++thread->wakes % KERNEL_FIRST == 0 || LOAD(has_real_time_threads);

    if (kernel_first)
        woken = (int)wake_in_kernel(futex, count, bitset);
    woken += wake_on_carriers(thread->carrier, futex, count - woken, bitset);
    if (!kernel_first)
        woken += (int)wake_in_kernel(futex, count - woken, bitset);
    thread->has_woken |= woken > 0;
    return woken;
}

/* With `all` false, it ends only the waits that have lasted long enough. */
static void end_waits_in(struct bucket *bucket, struct carrier *here, bool all)
{
    lock(&bucket->lock);
    for (struct thread *thread = bucket->first; thread; thread = thread->next_waiter)
        if (all || ++thread->sweeps_waited >= settings.wait_sweeps)
            send_nudge(end_wait(thread, here));
    unlock(&bucket->lock);
}

void end_old_waits(struct carrier *carrier, bool all)
{
    for (struct bucket *bucket = process.buckets; bucket < process.buckets + NR_BUCKETS; bucket++)
        if (LOAD(bucket->first))
            end_waits_in(bucket, carrier, all);
}

/* Only the kernel can requeue waiters or operate on a word, so those on the carriers go there. */
static long route_to_kernel(struct thread *thread, const uint64_t *args, bool has_two_words)
{
    if (LOAD(process.nr_away) && !is_confined(thread)) {
        end_waits_in(bucket_for((const int *)args[0]), thread->carrier, true);
        if (has_two_words)
            end_waits_in(bucket_for((const int *)args[4]), thread->carrier, true);
    }
    return NATIVE;
}

long route_futex(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;
    bool usable = process.threaded && plausible(args[0]) && args[0] % sizeof(int) == 0;

    switch ((int)args[1]) {
    case FUTEX_WAIT_PRIVATE:
        return usable ? route_wait(thread, args, false) : NATIVE;
    case FUTEX_WAIT_BITSET_PRIVATE:
    case FUTEX_WAIT_BITSET_PRIVATE | FUTEX_CLOCK_REALTIME:
        return usable ? route_wait(thread, args, true) : NATIVE;
    case FUTEX_WAKE_PRIVATE:
        return usable ? route_wake(thread, args, FUTEX_BITSET_MATCH_ANY) : NATIVE;
    case FUTEX_WAKE_BITSET_PRIVATE:
        return usable ? route_wake(thread, args, args[5]) : NATIVE;
    case FUTEX_REQUEUE_PRIVATE:
    case FUTEX_CMP_REQUEUE_PRIVATE:
        return route_to_kernel(thread, args, false);
    case FUTEX_WAKE_OP_PRIVATE:
        return route_to_kernel(thread, args, true);
    default:
        break;
    }
    switch ((int)args[1] & FUTEX_CMD_MASK) {
    case FUTEX_LOCK_PI:
    case FUTEX_LOCK_PI2:
    case FUTEX_TRYLOCK_PI:
    case FUTEX_UNLOCK_PI:
        return route_priority_inheritance(thread, frame);
    default:
        return NATIVE;
    }
}
