// SPDX-License-Identifier: MIT
/* Calls that wait for a free entry. */
#include <stdlib.h>

#include "loop.h"

enum {
    FIRST_SIZE = 64
};

static struct flexsc__waiting *at(const struct flexsc__backlog *backlog, uint32_t position)
{
    return &backlog->ring[position & (backlog->size - 1)];
}

/* Positions stay as they are, because events hold them. */
static int grow(struct flexsc__backlog *backlog)
{
    struct flexsc__backlog larger = *backlog;

    larger.size = backlog->size ? 2 * backlog->size : FIRST_SIZE;
    larger.ring = larger.size ? calloc(larger.size, sizeof(*larger.ring)) : NULL;
    if (!larger.ring)
        return -ENOMEM;
    for (uint32_t i = backlog->head; i != backlog->tail; i++)
        *at(&larger, i) = *at(backlog, i);
    free(backlog->ring);
    *backlog = larger;
    return 0;
}

int flexsc__backlog_add(struct flexsc__backlog *backlog, struct flexsc_event *event,
                        const struct flexsc__call *call)
{
    if (backlog->tail - backlog->head == backlog->size && grow(backlog))
        return -ENOMEM;
    if (event) {
        event->state_ = FLEXSC__BACKLOGGED;
        event->slot_ = backlog->tail;
    }
    *at(backlog, backlog->tail++) = (struct flexsc__waiting){.call = *call, .event = event};
    return 0;
}

int flexsc__backlog_withdraw(struct flexsc__backlog *backlog, struct flexsc_event *event)
{
    /* It may be another thread's. */
    if (!backlog->size || at(backlog, event->slot_)->event != event)
        return -ENOENT;

    *at(backlog, event->slot_) = (struct flexsc__waiting){.withdrawn = true};
    event->state_ = FLEXSC__WITHDRAWN;
    event->next_ = backlog->withdrawn;
    backlog->withdrawn = event;
    return 0;
}

void flexsc__backlog_post(struct flexsc__loop *loop)
{
    struct flexsc__backlog *backlog = &loop->backlog;

    for (; backlog->head != backlog->tail; backlog->head++) {
        const struct flexsc__waiting *waiting = at(backlog, backlog->head);

        if (waiting->withdrawn)
            continue;
        if (!loop->core.nr_free)
            break;
        flexsc__post_now(loop, waiting->event, &waiting->call);
    }
}

void flexsc__backlog_free(struct flexsc__backlog *backlog)
{
    for (uint32_t i = backlog->head; i != backlog->tail; i++)
        if (at(backlog, i)->event)
            at(backlog, i)->event->state_ = FLEXSC__IDLE;
    for (struct flexsc_event *event = backlog->withdrawn; event; event = event->next_)
        event->state_ = FLEXSC__IDLE;
    free(backlog->ring);
}
