// SPDX-License-Identifier: MIT
/* Calls that cannot be posted yet: they wait for a free entry, a syscall thread or a buffer. */
#include <stdlib.h>

#include "loop.h"

enum {
    FIRST_SIZE = 64,
    SHORTEST_DELAY_NS = 1000 * 1000,
    LONGEST_DELAY_NS = 64 * SHORTEST_DELAY_NS,
};

/* Each call keeps its position, because its event refers to it by that. */
static int grow(struct flexsc__backlog *backlog)
{
    struct flexsc__backlog larger = *backlog;

    larger.size = backlog->size ? 2 * backlog->size : FIRST_SIZE;
    larger.ring = larger.size ? calloc(larger.size, sizeof(*larger.ring)) : NULL;
    if (!larger.ring)
        return -ENOMEM;
    for (uint32_t i = backlog->head; i != backlog->tail; i++)
        *flexsc__waiting_at(&larger, i) = *flexsc__waiting_at(backlog, i);
    free(backlog->ring);
    *backlog = larger;
    return 0;
}

static int add(struct flexsc__backlog *backlog, struct flexsc_event *event,
               const struct flexsc__call *call, uint8_t state)
{
    if (backlog->tail - backlog->head == backlog->size && grow(backlog))
        return -ENOMEM;
    if (event) {
        event->state_ = state;
        event->slot_ = backlog->tail;
    }
    *flexsc__waiting_at(backlog, backlog->tail++) =
        (struct flexsc__waiting){.call = *call, .event = event};
    return 0;
}

int flexsc__backlog_add(struct flexsc__loop *loop, struct flexsc_event *event,
                        const struct flexsc__call *call)
{
    return add(&loop->backlog, event, call, FLEXSC__BACKLOGGED);
}

void flexsc__retry_deferred(struct flexsc__loop *loop)
{
    struct flexsc__backlog *calls = &loop->deferred.calls;

    loop->deferred.last_retry = flexsc__now();
    for (; calls->head != calls->tail; calls->head++) {
        const struct flexsc__waiting *waiting = flexsc__waiting_at(calls, calls->head);

        if (!waiting->withdrawn && flexsc__backlog_add(loop, waiting->event, &waiting->call))
            return;
    }
}

static void retry(struct flexsc_timer *timer)
{
    struct flexsc__loop *loop = timer->data;

    flexsc__retry_deferred(loop);
    /* This cannot fail, since the timer has just freed its own place in the heap. */
    if (!flexsc__is_empty(&loop->deferred.calls))
        flexsc_timer_start(timer, LONGEST_DELAY_NS);
}

/* Nothing says when a shortage ends, so this tries again, less and less often while it lasts. */
int flexsc__defer(struct flexsc__loop *loop, struct flexsc_event *event,
                  const struct flexsc__call *call)
{
    struct flexsc__deferred *deferred = &loop->deferred;

    if (!deferred->timer.position_) {
        if (flexsc__now() - deferred->last_retry > LONGEST_DELAY_NS)
            deferred->delay_ns = SHORTEST_DELAY_NS;
        else if (deferred->delay_ns < LONGEST_DELAY_NS)
            deferred->delay_ns *= 2;
        deferred->timer = (struct flexsc_timer){.handler = retry, .data = loop};
        if (flexsc_timer_start(&deferred->timer, deferred->delay_ns))
            return -ENOMEM;
    }
    return add(&deferred->calls, event, call, FLEXSC__DEFERRED);
}

struct flexsc__waiting *flexsc__place_of(const struct flexsc__loop *loop,
                                         const struct flexsc_event *event)
{
    const struct flexsc__backlog *backlog =
        event->state_ == FLEXSC__DEFERRED ? &loop->deferred.calls : &loop->backlog;

    return backlog->size ? flexsc__waiting_at(backlog, event->slot_) : NULL;
}

void flexsc__withdraw(struct flexsc__loop *loop, struct flexsc_event *event,
                      struct flexsc__result result)
{
    bool was_holding = loop->holding;

    *flexsc__place_of(loop, event) = (struct flexsc__waiting){.withdrawn = true};
    loop->holding = true;
    if (event->kind_ == FLEXSC__PLAIN)
        flexsc__finish(event, result);
    else if (event->kind_ == FLEXSC__PICKING)
        flexsc__finish_picking(loop, event, result);
    else
        flexsc__end_chain(event, result);
    loop->holding = was_holding;
}

void flexsc__backlog_post(struct flexsc__loop *loop)
{
    struct flexsc__backlog *backlog = &loop->backlog;

    for (; backlog->head != backlog->tail; backlog->head++) {
        const struct flexsc__waiting *waiting = flexsc__waiting_at(backlog, backlog->head);
        struct flexsc_event *event = waiting->event;

        if (waiting->withdrawn)
            continue;
        if (!loop->core.nr_free)
            break;
        if (!event || event->kind_ == FLEXSC__PLAIN)
            flexsc__note_posted(loop, event, flexsc__submit(&loop->core, &waiting->call));
        else if (event->kind_ == FLEXSC__CHAIN)
            flexsc__post_chain(loop, event);
        else if (flexsc__post_picking(loop, event, &waiting->call))
            break;
    }
}
