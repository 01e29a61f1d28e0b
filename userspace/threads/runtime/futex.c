// SPDX-License-Identifier: MIT
/* Private futexes, in a table that threads at home and on carriers share. */
#include "clock.h"
#include "home.h"
#include "queue.h"
#include "routes.h"
#include "signals.h"

static struct bucket *bucket_for(const int *futex)
{
    return &process.buckets[((uintptr_t)futex * 0x9e3779b97f4a7c15UL >> 32) % NR_BUCKETS];
}

static bool usable(uint64_t address)
{
    return plausible(address) && address % sizeof(int) == 0;
}

/* If the word cannot be read, the fault should come while no lock is held. */
static void touch(const int *futex)
{
    (void)*(const volatile int *)futex;
}

static void add_waiter(struct bucket *bucket, struct thread *thread, const int *futex)
{
    thread->futex = futex;
    thread->next_waiter = NULL;
    thread->previous_waiter = bucket->last;
    *(bucket->last ? &bucket->last->next_waiter : &bucket->first) = thread;
    bucket->last = thread;
    STORE(thread->bucket, bucket);
}

static void remove_waiter(struct bucket *bucket, struct thread *thread)
{
    struct thread *next = thread->next_waiter, *previous = thread->previous_waiter;

    *(previous ? &previous->next_waiter : &bucket->first) = next;
    *(next ? &next->previous_waiter : &bucket->last) = previous;
}

/* Returns the bucket in which the thread waits, locked, or NULL if it has been woken. */
static struct bucket *lock_own_bucket(struct thread *thread)
{
    for (struct bucket *bucket; (bucket = LOAD(thread->bucket)); unlock(&bucket->lock)) {
        lock(&bucket->lock);
        if (thread->bucket == bucket)
            return bucket;
    }
    return NULL;
}

static long wait(struct thread *thread, const int *futex, int value, uint32_t bitset,
                 const struct deadline *deadline)
{
    struct bucket *bucket = bucket_for(futex);

    if (LOAD(*futex) != value)
        return -EAGAIN;
    /* If the thread has to stay, it parks at home. */
    get_on_carrier(thread);

    lock(&bucket->lock);
    if (LOAD(*futex) != value) {
        unlock(&bucket->lock);
        return -EAGAIN;
    }
    thread->bitset = bitset;
    add_waiter(bucket, thread, futex);

    bool in_time = true;

    while (in_time && !signalled(thread)) {
        unlock(&bucket->lock);
        in_time = park_until(thread, deadline);
        /* A wake-up that races with the deadline or a signal wins, so that it is never lost. */
        if (!(bucket = lock_own_bucket(thread)))
            return 0;
    }
    remove_waiter(bucket, thread);
    thread->bucket = NULL;
    unlock(&bucket->lock);

    if (!in_time)
        return -ETIMEDOUT;
    return deadline->ns == NEVER ? restart_or_fail(thread) : -EINTR;
}

/* A waker holds its last nudge back until it has unlocked, or the woken would find it locked. */
struct waker {
    struct carrier *carrier;
    struct nudge nudge;
};

/* Like the kernel, this wakes one waiter even if asked for none. */
static int wake_locked(struct waker *waker, const int *futex, int count, uint32_t bitset)
{
    struct bucket *bucket = bucket_for(futex);
    int woken = 0;

    for (struct thread *thread = bucket->first, *next; thread; thread = next) {
        next = thread->next_waiter;
        if (thread->futex != futex || !(thread->bitset & bitset))
            continue;
        remove_waiter(bucket, thread);
        struct nudge nudge = unpark(thread, waker->carrier);

        /* From here on, the thread may exit. */
        STORE(thread->bucket, NULL);
        if (nudge.carrier || nudge.home) {
            send_nudge(waker->nudge);
            waker->nudge = nudge;
        }
        if (++woken >= count)
            break;
    }
    return woken;
}

static long wake(struct waker *waker, const int *futex, int count, uint32_t bitset)
{
    struct bucket *bucket = bucket_for(futex);

    lock(&bucket->lock);
    int woken = wake_locked(waker, futex, count, bitset);

    unlock(&bucket->lock);
    return woken;
}

static void lock_both(struct bucket *a, struct bucket *b)
{
    lock(&(a < b ? a : b)->lock);
    if (a != b)
        lock(&(a < b ? b : a)->lock);
}

static void unlock_both(struct bucket *a, struct bucket *b)
{
    unlock(&a->lock);
    if (a != b)
        unlock(&b->lock);
}

static long requeue_waiters(struct waker *waker, const uint64_t *args, bool compare)
{
    const int *futex = (const int *)args[0], *target = (const int *)args[4];
    struct bucket *from = bucket_for(futex), *to = bucket_for(target);
    int to_wake = (int)args[2], to_move = (int)args[3];
    long count = -EAGAIN;

    if (to_wake < 0 || to_move < 0)
        return -EINVAL;
    if (compare)
        touch(futex);

    lock_both(from, to);
    if (!compare || LOAD(*futex) == (int)args[5]) {
        count = to_wake ? wake_locked(waker, futex, to_wake, FUTEX_BITSET_MATCH_ANY) : 0;
        for (struct thread *thread = from->first, *next; thread && to_move; thread = next) {
            next = thread->next_waiter;
            if (thread->futex != futex)
                continue;
            if (from != to) {
                remove_waiter(from, thread);
                add_waiter(to, thread, target);
            }
            thread->futex = target;
            to_move--;
            count++;
        }
    }
    unlock_both(from, to);
    return count;
}

/* A signed field of 12 bits. */
static int field(uint32_t encoded, int shift)
{
    return (int32_t)(encoded << (20 - shift)) >> 20;
}

/* Returns the old value. */
static int operate(int *word, unsigned operation, int operand)
{
    switch (operation) {
    case FUTEX_OP_SET:
        return EXCHANGE(*word, operand);
    case FUTEX_OP_ADD:
        return __sync_fetch_and_add(word, operand);
    case FUTEX_OP_OR:
        return __sync_fetch_and_or(word, operand);
    case FUTEX_OP_ANDN:
        return __sync_fetch_and_and(word, ~operand);
    default:
        return __sync_fetch_and_xor(word, operand);
    }
}

static long wake_and_operate(struct waker *waker, const uint64_t *args)
{
    int *first = (int *)args[0], *second = (int *)args[4];
    uint32_t encoded = args[5], operation = (encoded >> 28) & 7, comparison = (encoded >> 24) & 15;
    int operand = field(encoded, 12), against = field(encoded, 0);

    if (operation > FUTEX_OP_XOR || comparison > FUTEX_OP_CMP_GE)
        return -ENOSYS;
    if ((encoded >> 28) & FUTEX_OP_OPARG_SHIFT)
        operand = (int)(1U << (operand & 31));
    touch(second);

    lock_both(bucket_for(first), bucket_for(second));
    int old = operate(second, operation, operand);
    const bool holds[] = {
        [FUTEX_OP_CMP_EQ] = (old == against), [FUTEX_OP_CMP_NE] = (old != against),
        [FUTEX_OP_CMP_LT] = (old < against),  [FUTEX_OP_CMP_LE] = (old <= against),
        [FUTEX_OP_CMP_GT] = (old > against),  [FUTEX_OP_CMP_GE] = (old >= against),
    };
    int woken = wake_locked(waker, first, (int)args[2], FUTEX_BITSET_MATCH_ANY);

    if (holds[comparison])
        woken += wake_locked(waker, second, (int)args[3], FUTEX_BITSET_MATCH_ANY);
    unlock_both(bucket_for(first), bucket_for(second));
    return woken;
}

static long route_wait(struct thread *thread, const uint64_t *args, bool with_bitset)
{
    uint32_t bitset = with_bitset ? args[5] : FUTEX_BITSET_MATCH_ANY;
    clockid_t clock = args[1] & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    struct deadline deadline = {.ns = NEVER};

    if (!bitset || (args[3] && !read_deadline(&deadline, args[3], clock, with_bitset)))
        return NATIVE;
    return wait(thread, (const int *)args[0], (int)args[2], bitset, &deadline);
}

/* Shared and PI futexes are the kernel's, and so are the errors for bad arguments. */
long route_futex(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;
    const int *futex = (const int *)args[0];
    struct waker waker = {.carrier = thread->carrier};
    long result = NATIVE;

    if (!process.threaded || !usable(args[0]))
        return NATIVE;

    switch ((int)args[1]) {
    case FUTEX_WAIT_PRIVATE:
        return route_wait(thread, args, false);
    case FUTEX_WAIT_BITSET_PRIVATE:
    case FUTEX_WAIT_BITSET_PRIVATE | FUTEX_CLOCK_REALTIME:
        return route_wait(thread, args, true);
    case FUTEX_WAKE_PRIVATE:
        result = wake(&waker, futex, (int)args[2], FUTEX_BITSET_MATCH_ANY);
        break;
    case FUTEX_WAKE_BITSET_PRIVATE:
        if ((uint32_t)args[5])
            result = wake(&waker, futex, (int)args[2], args[5]);
        break;
    case FUTEX_REQUEUE_PRIVATE:
    case FUTEX_CMP_REQUEUE_PRIVATE:
        if (usable(args[4]))
            result = requeue_waiters(&waker, args, (int)args[1] == FUTEX_CMP_REQUEUE_PRIVATE);
        break;
    case FUTEX_WAKE_OP_PRIVATE:
        if (usable(args[4]))
            result = wake_and_operate(&waker, args);
        break;
    default:
        break;
    }
    thread->has_woken |= result > 0;
    send_nudge(waker.nudge);
    return result;
}
