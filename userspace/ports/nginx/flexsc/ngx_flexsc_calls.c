// SPDX-License-Identifier: MIT
/* Posting calls, and the turn of the event loop that runs them. */
#include "ngx_flexsc_internal.h"

/* The watcher's epoll_wait() is always in flight. */
#define STANDING_CALLS 1
#define NS_PER_MS 1000000

static ngx_uint_t in_flight;
static ngx_flexsc_call_t *failed;
static ngx_uint_t update_flags;
static bool time_is_stale;

static void update_time(void)
{
    if (time_is_stale && ((update_flags & NGX_UPDATE_TIME) || ngx_event_timer_alarm))
        ngx_time_update();
    time_is_stale = false;
}

static void on_completion(struct flexsc_event *event)
{
    ngx_flexsc_call_t *call = event->data;

    update_time();
    in_flight--;
    call->handler(call, event->ret);
}

static struct flexsc_event *event_of(ngx_flexsc_call_t *call)
{
    call->event.handler = on_completion;
    call->event.data = call;
    in_flight++;
    return &call->event;
}

/* The handler always runs, and never before the call to post returns. */
static void check_posted(ngx_flexsc_call_t *call, int error)
{
    if (error) {
        call->event.ret = error;
        call->event.executed = false;
        call->next_failed = failed;
        failed = call;
    }
}

void ngx_flexsc_post(ngx_flexsc_call_t *call, long nr, long a0, long a1, long a2, long a3, long a4)
{
    check_posted(call, flexsc_syscall(event_of(call), nr, a0, a1, a2, a3, a4, 0));
}

void ngx_flexsc_post_recv(ngx_flexsc_call_t *call, int fd)
{
    check_posted(call, flexsc_recv_any(event_of(call), fd, 0));
}

void ngx_flexsc_post_chain(ngx_flexsc_call_t *call, struct flexsc_step *steps, unsigned count)
{
    int error = flexsc_chain(event_of(call), steps, count);

    for (unsigned i = 0; error && i < count; i++)
        steps[i].ret = i ? -ECANCELED : error;
    check_posted(call, error);
}

ngx_uint_t ngx_flexsc_busy(void)
{
    return in_flight > STANDING_CALLS || ngx_flexsc_has_unposted();
}

/* nginx expires its own timers. This one only ends the wait. */
static void on_deadline(struct flexsc_timer *timer)
{
}

ngx_int_t ngx_flexsc_process_events(ngx_cycle_t *cycle, ngx_msec_t timer, ngx_uint_t flags)
{
    static struct flexsc_timer deadline = {.handler = on_deadline};
    int status = 0;

    ngx_flexsc_post_queues();
    flexsc_timer_stop(&deadline);
    if (failed || timer != NGX_TIMER_INFINITE)
        status = flexsc_timer_start(&deadline, failed ? 0 : (uint64_t)timer * NS_PER_MS);

    update_flags = flags;
    time_is_stale = true;
    if (!status)
        status = flexsc_run_once();
    update_time();
    ngx_event_timer_alarm = 0;

    ngx_flexsc_call_t *next = failed;

    failed = NULL;
    while (next) {
        ngx_flexsc_call_t *call = next;

        next = call->next_failed;
        on_completion(&call->event);
    }

    if (status < 0) {
        ngx_log_error(NGX_LOG_ALERT, cycle->log, -status, "flexsc_run_once() failed");
        return NGX_ERROR;
    }
    return NGX_OK;
}
