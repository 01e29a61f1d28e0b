// SPDX-License-Identifier: MIT
/* The phases of the loop. Handlers post the next batch, and one trap then runs all of it. */
#include "loop.h"

#include "stats.h"

enum {
    /* How long a loop that is told to stop waits for a call without an event. */
    PATIENCE_NS = 100 * 1000 * 1000,
    RETRY_NS = 1000 * 1000,
};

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
    return in_flight(loop) || !flexsc__is_empty(&loop->backlog) || loop->held.first ||
           loop->timers.count;
}

/*
 * Returns the earliest timer's deadline, or the time to write the statistics if that is sooner.
 * Without that extra turn, an idle loop's last calls would be missing from the file.
 */
static const struct timespec *next_deadline(const struct flexsc__loop *loop,
                                            struct timespec *deadline)
{
    const struct timespec *timer = flexsc__next_deadline(&loop->timers, deadline);
    uint64_t due = flexsc__keeps_stats ? flexsc__stats_due(loop) : NEVER;

    if (due == NEVER || (timer && to_ns(timer) <= due))
        return timer;
    *deadline = to_timespec(due);
    return deadline;
}

static int await_events(struct flexsc__loop *loop)
{
    struct timespec deadline;

    if (flexsc__ready(&loop->core) || loop->held.first)
        return flexsc__flush(&loop->core);
    if (!in_flight(loop) && !loop->timers.count)
        return 0;

    int error = flexsc__wait(&loop->core, 1, next_deadline(loop, &deadline));

    return error == -ETIMEDOUT ? 0 : error;
}

bool flexsc__resolve(struct flexsc__loop *loop, struct flexsc_event *event,
                     const struct flexsc__call *call, struct flexsc__result *result)
{
    if (!(result->outcome & FLEXSC_OUTCOME_NOT_EXECUTED) ||
        (result->value != -ENOSYS && result->value != -EAGAIN))
        return true;

    if (event && event->state_ == FLEXSC__CANCELLING)
        *result = (struct flexsc__result){-EINTR, FLEXSC__NEVER_BEGUN};
    else if (result->value == -ENOSYS)
        *result = (struct flexsc__result){flexsc__trap(&loop->core, call), 0};
    else
        return flexsc__defer(loop, event, call) != 0;
    return true;
}

/* This works on a copy of the call, since a trap can run a signal handler that posts another. */
static void finish_unusual(struct flexsc__loop *loop, struct flexsc_event *event, uint32_t index)
{
    struct flexsc__call call = flexsc__call_at(&loop->core, index);
    struct flexsc__result result = flexsc__result_at(&loop->core, index);

    if (!flexsc__resolve(loop, event, &call, &result))
        return;
    if (event) {
        flexsc__finish(event, result);
    } else if (flexsc__loop == loop) {
        loop->nr_unwatched--;
        /* The call found no syscall thread, and there was no memory to defer it. */
        if (result.outcome == FLEXSC_OUTCOME_NOT_EXECUTED && result.value == -EAGAIN)
            loop->error = -ENOMEM;
    }
}

/* Takes only the completions that are ready now, or a fast remote core could starve the timers. */
static bool run_completions(struct flexsc__loop *loop)
{
    for (uint32_t ready = flexsc__ready(&loop->core); ready; ready--) {
        uint32_t index = flexsc__reap(&loop->core);
        struct flexsc_event *event = loop->events[index];
        struct flexsc__result result = flexsc__result_at(&loop->core, index);

        loop->events[index] = NULL;
        if (event && event->kind_ == FLEXSC__PICKING)
            flexsc__picking_done(loop, event, index);
        else if (event && event->kind_ == FLEXSC__CHAIN)
            flexsc__chain_done(loop, event);
        else if (result.outcome)
            finish_unusual(loop, event, index);
        else if (event)
            flexsc__finish(event, result);
        else
            loop->nr_unwatched--;
        if (!still_running(loop))
            return false;
    }
    return true;
}

void flexsc__hold(struct flexsc__loop *loop, struct flexsc_event *event)
{
    event->state_ = FLEXSC__HELD;
    if (loop->held.first)
        loop->held.last->link_ = event;
    else
        loop->held.first = event;
    loop->held.last = event;
}

/* Runs the handlers of the held events. Any that are held meanwhile wait for the next turn. */
static bool run_held(struct flexsc__loop *loop)
{
    const struct flexsc_event *last = loop->held.last;

    for (bool more = loop->held.first; more;) {
        struct flexsc_event *event = loop->held.first;

        more = event != last;
        loop->held.first = event->link_;
        event->link_ = NULL;
        event->state_ = FLEXSC__IDLE;
        if (event->handler)
            event->handler(event);
        if (!still_running(loop))
            return false;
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
    if (!run_completions(loop) || !run_held(loop) || !run_timers(loop))
        return -ENXIO;
    loop->dispatching = false;
    if (flexsc__keeps_stats)
        flexsc__stats_refresh(loop);

    int error = loop->error;

    loop->error = 0;
    return error ?: has_work(loop);
}

int flexsc_reap(void)
{
    if (!flexsc__loop)
        return -ENXIO;
    if (flexsc__loop->dispatching)
        return -EDEADLK;
    flexsc__catch_up(&flexsc__loop->core);
    return run_handlers(flexsc__loop);
}

int flexsc_run_once(void)
{
    struct flexsc__loop *loop = flexsc__loop;

    if (!loop)
        return -ENXIO;
    if (loop->dispatching)
        return -EDEADLK;

    flexsc__fill_entries(loop);
    int error = await_events(loop);

    return error && error != -EINTR ? error : run_handlers(loop);
}

bool flexsc__drain(struct flexsc__loop *loop, uint64_t patience_ns)
{
    uint64_t now = flexsc__now(), deadline = now + patience_ns;

    loop->dispatching = loop->holding = true;
    while ((loop->nr_unwatched || !flexsc__is_empty(&loop->backlog)) && now < deadline) {
        size_t unwatched = loop->nr_unwatched;
        uint32_t backlogged = loop->backlog.tail - loop->backlog.head;
        struct timespec soon = to_timespec(now + RETRY_NS);

        flexsc__retry_deferred(loop);
        flexsc__fill_entries(loop);
        flexsc__wait(&loop->core, 1, &soon);
        if (!run_completions(loop))
            return false;
        now = flexsc__now();
        if (loop->nr_unwatched < unwatched || loop->backlog.tail - loop->backlog.head < backlogged)
            deadline = now + patience_ns;
    }
    loop->dispatching = loop->holding = false;
    return true;
}

/* Starts every call that has been posted, since the program may exit once the loop stops. */
static int start_the_rest(struct flexsc__loop *loop)
{
    if (!flexsc__drain(loop, PATIENCE_NS))
        return -ENXIO;

    int error = flexsc_flush();

    return error ?: flexsc__is_empty(&loop->backlog) ? 0 : -ENOBUFS;
}

int flexsc_main_loop(void)
{
    int status;

    while ((status = flexsc_run_once()) >= 0) {
        bool stopped = __atomic_exchange_n(&flexsc__loop->stopped, false, __ATOMIC_RELAXED);

        if (stopped && status)
            return start_the_rest(flexsc__loop);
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
    flexsc__fill_entries(loop);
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

static void each_waiting(const struct flexsc__backlog *backlog,
                         void (*visit)(struct flexsc_event *event, void *data), void *data)
{
    for (uint32_t i = backlog->head; i != backlog->tail; i++)
        if (flexsc__waiting_at(backlog, i)->event)
            visit(flexsc__waiting_at(backlog, i)->event, data);
}

/* The held events come first, since a visit may add to them. */
void flexsc__each_event(struct flexsc__loop *loop,
                        void (*visit)(struct flexsc_event *event, void *data), void *data)
{
    for (struct flexsc_event *event = loop->held.first, *next; event; event = next) {
        next = event->link_;
        visit(event, data);
    }
    for (uint32_t i = 0; i < loop->core.nr_entries; i++)
        if (loop->events[i])
            visit(loop->events[i], data);
    each_waiting(&loop->backlog, visit, data);
    each_waiting(&loop->deferred.calls, visit, data);
}
