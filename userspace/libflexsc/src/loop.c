// SPDX-License-Identifier: MIT
/* The phases of the loop. Handlers post the next batch, and one trap then runs all of it. */
#include "loop.h"

/* A handler may fork, and the child returns here without its parent's loop. */
static bool still_running(const struct flexsc__loop *loop)
{
    return flexsc__loop == loop && loop->dispatching;
}

static bool in_flight(const struct flexsc__loop *loop)
{
    return loop->core.nr_free < loop->core.nr_entries;
}

static bool has_work(const struct flexsc__loop *loop)
{
    return in_flight(loop) || loop->backlog.head != loop->backlog.tail || loop->backlog.withdrawn ||
           loop->timers.count;
}

static int await_events(struct flexsc__loop *loop)
{
    struct timespec deadline;

    if (flexsc__ready(&loop->core) || loop->backlog.withdrawn)
        return flexsc__flush(&loop->core);
    if (!in_flight(loop) && !loop->timers.count)
        return 0;

    int error = flexsc__wait(&loop->core, 1, flexsc__next_deadline(&loop->timers, &deadline));

    return error == -ETIMEDOUT ? 0 : error;
}

struct flexsc__call flexsc__call_of(const struct flexsc_entry *entry)
{
    struct flexsc__call call = {.nr = entry->nr};

    memcpy(call.args, entry->args, sizeof(call.args));
    return call;
}

bool flexsc__resolve(struct flexsc__loop *loop, struct flexsc_event *event,
                     struct flexsc_entry *entry)
{
    if (!(entry->outcome & FLEXSC_OUTCOME_NOT_EXECUTED) ||
        (entry->result != -ENOSYS && entry->result != -EAGAIN))
        return true;

    if (event && event->state_ == FLEXSC__CANCELLING) {
        entry->result = -EINTR;
        entry->outcome = FLEXSC__NEVER_BEGUN;
    } else if (entry->result == -ENOSYS) {
        entry->result = flexsc__trap(&loop->core, entry);
        entry->outcome = 0;
    } else {
        struct flexsc__call call = flexsc__call_of(entry);

        return flexsc__defer(loop, event, &call) != 0;
    }
    return true;
}

/* On a copy: a trap can run a signal handler, or be a fork. */
static void finish_unusual(struct flexsc__loop *loop, struct flexsc_event *event,
                           struct flexsc_entry entry)
{
    if (flexsc__resolve(loop, event, &entry) && event)
        flexsc__finish(event, entry.result, entry.outcome);
}

/* Only those that are ready now, or a fast remote core could starve the timers. */
static bool run_completions(struct flexsc__loop *loop)
{
    for (uint32_t ready = flexsc__ready(&loop->core); ready; ready--) {
        uint32_t index = flexsc__reap(&loop->core);
        struct flexsc_event *event = loop->events[index];
        struct flexsc_entry *entry = &loop->core.entries[index];

        loop->events[index] = NULL;
        if (event && event->kind_ == FLEXSC__PICKING)
            flexsc__picking_done(loop, event, entry);
        else if (event && event->kind_ != FLEXSC__PLAIN)
            flexsc__chain_done(loop, event);
        else if (entry->outcome)
            finish_unusual(loop, event, *entry);
        else if (event)
            flexsc__finish(event, entry->result, 0);
        if (!still_running(loop))
            return false;
    }
    return true;
}

static bool run_withdrawn(struct flexsc__loop *loop)
{
    struct flexsc_event *event = loop->backlog.withdrawn;

    loop->backlog.withdrawn = NULL;
    while (event) {
        struct flexsc_event *next = event->next_;

        if (event->kind_ == FLEXSC__PLAIN)
            flexsc__finish(event, -EINTR, FLEXSC__NEVER_BEGUN);
        else if (event->kind_ == FLEXSC__PICKING)
            flexsc__finish_picking(loop, event, -EINTR, FLEXSC__NEVER_BEGUN);
        else
            flexsc__end_chain(event, -EINTR, FLEXSC__NEVER_BEGUN);
        if (!still_running(loop))
            return false;
        event = next;
    }
    return true;
}

static bool run_timers(struct flexsc__loop *loop)
{
    if (!loop->timers.count)
        return true;

    uint64_t now = flexsc__now();
    struct flexsc_timer *timer;

    while ((timer = flexsc__take_due(&loop->timers, now))) {
        timer->handler(timer);
        if (!still_running(loop))
            return false;
    }
    return true;
}

static inline __attribute__((always_inline)) int run_handlers(struct flexsc__loop *loop)
{
    loop->dispatching = true;
    if (!run_completions(loop) || !run_withdrawn(loop) || !run_timers(loop))
        return -ENXIO;
    loop->dispatching = false;
    return has_work(loop);
}

int flexsc_reap(void)
{
    if (!flexsc__loop)
        return -ENXIO;
    return flexsc__loop->dispatching ? -EDEADLK : run_handlers(flexsc__loop);
}

int flexsc_run_once(void)
{
    struct flexsc__loop *loop = flexsc__loop;

    if (!loop)
        return -ENXIO;
    if (loop->dispatching)
        return -EDEADLK;

    flexsc__backlog_post(loop);
    flexsc__restock(loop);
    int error = await_events(loop);

    return error && error != -EINTR ? error : run_handlers(loop);
}

int flexsc_main_loop(void)
{
    int status;

    while ((status = flexsc_run_once()) >= 0) {
        bool stopped = __atomic_exchange_n(&flexsc__loop->stopped, false, __ATOMIC_RELAXED);

        /* Calls without a handler, a last close say, should not be left unsent. */
        if (stopped && status)
            return flexsc_flush();
        if (!status)
            break;
    }
    return status;
}

int flexsc_flush(void)
{
    struct flexsc__loop *loop = flexsc__loop;
    int error;

    if (!loop)
        return -ENXIO;
    flexsc__backlog_post(loop);
    flexsc__restock(loop);
    do
        error = flexsc__flush(&loop->core);
    while (error == -EINTR);
    return error;
}

void flexsc_stop(void)
{
    if (flexsc__loop)
        __atomic_store_n(&flexsc__loop->stopped, true, __ATOMIC_RELAXED);
}
