// SPDX-License-Identifier: MIT
/* Timers need no system call of their own: the earliest becomes the deadline of flexsc_wait(). */
#include <stdlib.h>

#include "loop.h"

enum {
    FIRST_SIZE = 16,
};

uint64_t flexsc__now(void)
{
    return clock_now(CLOCK_MONOTONIC);
}

static void place(struct flexsc__timers *timers, struct flexsc_timer *timer, size_t position)
{
    timers->heap[position] = timer;
    timer->position_ = position;
}

/* Fills the hole at `position` with `timer`, moving it up or down as need be. */
static void sift(struct flexsc__timers *timers, struct flexsc_timer *timer, size_t position)
{
    struct flexsc_timer **heap = timers->heap;

    for (; position > 1 && timer->deadline_ < heap[position / 2]->deadline_; position /= 2)
        place(timers, heap[position / 2], position);

    for (size_t child; (child = 2 * position) <= timers->count; position = child) {
        if (child < timers->count && heap[child + 1]->deadline_ < heap[child]->deadline_)
            child++;
        if (timer->deadline_ <= heap[child]->deadline_)
            break;
        place(timers, heap[child], position);
    }
    place(timers, timer, position);
}

static void remove_timer(struct flexsc__timers *timers, struct flexsc_timer *timer)
{
    struct flexsc_timer *last = timers->heap[timers->count--];

    if (last != timer)
        sift(timers, last, timer->position_);
    timer->position_ = 0;
}

static bool holds(const struct flexsc__timers *timers, const struct flexsc_timer *timer)
{
    size_t position = timer->position_;

    return position && position <= timers->count && timers->heap[position] == timer;
}

static int make_room(struct flexsc__timers *timers)
{
    if (timers->count + 1 < timers->size)
        return 0;

    size_t size = timers->size ? 2 * timers->size : FIRST_SIZE;
    void *heap = reallocarray((void *)timers->heap, size, sizeof(void *));

    if (!heap)
        return -ENOMEM;
    timers->heap = (struct flexsc_timer **)heap;
    timers->size = size;
    return 0;
}

int flexsc_timer_start(struct flexsc_timer *timer, uint64_t delay_ns)
{
    if (!flexsc__loop)
        return -ENXIO;
    if (!timer || !timer->handler)
        return -EINVAL;

    struct flexsc__timers *timers = &flexsc__loop->timers;

    if (!holds(timers, timer)) {
        if (timer->position_)
            return -EBUSY;
        if (make_room(timers))
            return -ENOMEM;
        timer->position_ = ++timers->count;
    }
    if (__builtin_add_overflow(flexsc__now(), delay_ns, &timer->deadline_))
        timer->deadline_ = UINT64_MAX;
    sift(timers, timer, timer->position_);
    return 0;
}

void flexsc_timer_stop(struct flexsc_timer *timer)
{
    if (flexsc__loop && timer && holds(&flexsc__loop->timers, timer))
        remove_timer(&flexsc__loop->timers, timer);
}

const struct timespec *flexsc__next_deadline(const struct flexsc__timers *timers,
                                             struct timespec *deadline)
{
    if (!timers->count)
        return NULL;
    *deadline = to_timespec(timers->heap[1]->deadline_);
    return deadline;
}

struct flexsc_timer *flexsc__take_due(struct flexsc__timers *timers, uint64_t now)
{
    if (!timers->count || timers->heap[1]->deadline_ >= now)
        return NULL;

    struct flexsc_timer *timer = timers->heap[1];

    remove_timer(timers, timer);
    return timer;
}

void flexsc__forget_timers(const struct flexsc__timers *timers)
{
    for (size_t i = 1; i <= timers->count; i++)
        timers->heap[i]->position_ = 0;
}
