// SPDX-License-Identifier: MIT
/* Cancelling calls: one at once, one after a delay, or all on a descriptor. */
#include <poll.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "loop.h"
#include "signatures.h"

struct flexsc__timeout {
    struct flexsc_timer timer;
    LIST_ENTRY(flexsc__timeout) link;
    bool expired;
};

/* Whether the event's call is under way in this loop, and not in another thread's. */
static bool is_ours(const struct flexsc__loop *loop, const struct flexsc_event *event)
{
    if (event->state_ == FLEXSC__POSTED)
        return event->slot_ < loop->core.nr_entries && loop->events[event->slot_] == event;

    const struct flexsc__waiting *place = flexsc__place_of(loop, event);

    return place && place->event == event;
}

/* Returns 1 if there is a call to cancel, 0 if it is ending already, or an error. */
static int check_cancellable(const struct flexsc__loop *loop, const struct flexsc_event *event)
{
    if (!loop)
        return -ENXIO;
    if (!flexsc_pending(event))
        return -ENOENT;
    if (event->state_ == FLEXSC__CANCELLING || event->state_ == FLEXSC__HELD)
        return 0;
    return is_ours(loop, event) ? 1 : -ENOENT;
}

int flexsc_cancel(struct flexsc_event *event)
{
    struct flexsc__loop *loop = flexsc__loop;
    int status = check_cancellable(loop, event);

    if (status <= 0)
        return status;
    if (event->state_ == FLEXSC__POSTED) {
        event->state_ = FLEXSC__CANCELLING;
        flexsc__cancel(&loop->core, event->slot_);
    } else {
        flexsc__withdraw(loop, event, (struct flexsc__result){-EINTR, FLEXSC__NEVER_BEGUN});
    }
    return 0;
}

static void expire(struct flexsc_timer *timer)
{
    struct flexsc_event *event = timer->data;

    ((struct flexsc__timeout *)timer)->expired = event->state_ != FLEXSC__CANCELLING;
    flexsc_cancel(event);
}

void flexsc__end_timeout(struct flexsc_event *event)
{
    struct flexsc__timeout *timeout = event->link_;

    event->link_ = NULL;
    /* In the child of a fork, the timeout has been freed with the loop. */
    if (!flexsc__loop)
        return;
    if (timeout->expired && event->cancelled)
        event->ret = -ETIMEDOUT;
    flexsc_timer_stop(&timeout->timer);
    LIST_REMOVE(timeout, link);
    free(timeout);
}

int flexsc_cancel_after(struct flexsc_event *event, uint64_t delay_ns)
{
    int status = check_cancellable(flexsc__loop, event);

    if (status <= 0)
        return status;

    struct flexsc__timeout *timeout = event->link_;

    if (!timeout) {
        timeout = malloc(sizeof(*timeout));
        if (!timeout)
            return -ENOMEM;
        *timeout = (struct flexsc__timeout){.timer = {.handler = expire, .data = event}};
        LIST_INSERT_HEAD(&flexsc__loop->timeouts, timeout, link);
        event->link_ = timeout;
    }
    return flexsc_timer_start(&timeout->timer, delay_ns);
}

void flexsc__free_timeouts(struct flexsc__loop *loop)
{
    for (struct flexsc__timeout *next = LIST_FIRST(&loop->timeouts); next;) {
        struct flexsc__timeout *timeout = next;

        next = LIST_NEXT(timeout, link);
        free(timeout);
    }
}

static bool polls(const struct pollfd *polled, unsigned count, int fd)
{
    for (unsigned i = 0; polled && i < count; i++)
        if (polled[i].fd == fd)
            return true;
    return false;
}

/* Whether the call uses `fd`. A close does not count, since cancelling it would leave `fd` open. */
static bool uses(uint32_t nr, const uint64_t *args, unsigned flags, int fd)
{
    const struct flexsc__signature *signature = flexsc__signature_of(nr);
    int taken = (int)(flags >> FLEXSC_ENTRY_TAKE_SHIFT) - 1;

    if (nr == SYS_poll || nr == SYS_ppoll)
        return taken < 0 && polls((const struct pollfd *)args[0], args[1], fd);
    for (int i = 0; signature && nr != SYS_close && signature->kinds[i]; i++)
        if (signature->kinds[i] == 'f' && i != taken && (int)args[i] == fd)
            return true;
    return false;
}

static bool chain_uses(const struct flexsc_event *event, int fd)
{
    const struct flexsc_step *steps = event->extra_;

    for (unsigned i = 0; i < event->steps_left_; i++)
        if (uses(steps[i].nr, (const uint64_t *)steps[i].args, steps[i].flags, fd))
            return true;
    return false;
}

struct search {
    int fd, found;
};

static bool call_uses(const struct flexsc__loop *loop, const struct flexsc_event *event, int fd)
{
    struct flexsc__call call =
        event->state_ == FLEXSC__POSTED || event->state_ == FLEXSC__CANCELLING
            ? flexsc__call_at(&loop->core, event->slot_)
            : flexsc__place_of(loop, event)->call;

    return uses(call.nr, call.args, 0, fd);
}

static void cancel_if_using(struct flexsc_event *event, void *data)
{
    struct search *search = data;

    if (event->state_ != FLEXSC__HELD &&
        (event->kind_ == FLEXSC__CHAIN ? chain_uses(event, search->fd)
                                       : call_uses(flexsc__loop, event, search->fd))) {
        flexsc_cancel(event);
        search->found++;
    }
}

int flexsc_cancel_fd(int fd)
{
    struct search search = {.fd = fd};

    if (!flexsc__loop)
        return -ENXIO;
    if (fd < 0)
        return -EBADF;
    flexsc__each_event(flexsc__loop, cancel_if_using, &search);
    return search.found;
}
