// SPDX-License-Identifier: MIT
/* Posting calls, and the turn of the event loop that runs them. */
#include "ngx_flexsc_internal.h"

#include <sys/syscall.h>

/* The watcher's epoll_wait() is always in flight. */
#define STANDING_CALLS 1
#define NS_PER_MS 1000000

typedef struct {
    ngx_flexsc_call_t call;
    int fd;
} closing_t;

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

/* The handler always runs, and never before this returns. */
void ngx_flexsc_post(ngx_flexsc_call_t *call, long nr, long a0, long a1, long a2, long a3, long a4)
{
    call->event.handler = on_completion;
    call->event.data = call;
    in_flight++;

    int error = flexsc_syscall(&call->event, nr, a0, a1, a2, a3, a4, 0);

    if (error) {
        call->event.ret = error;
        call->event.executed = false;
        call->next_failed = failed;
        failed = call;
    }
}

static void close_now(int fd)
{
    if (close(fd) == -1)
        ngx_log_error(NGX_LOG_ALERT, ngx_cycle->log, ngx_errno, "close() %d failed", fd);
}

static void on_closed(ngx_flexsc_call_t *call, long result)
{
    closing_t *closing = (closing_t *)call;

    if (!call->event.executed)
        close_now(closing->fd);
    else if (result < 0)
        ngx_log_error(NGX_LOG_ALERT, ngx_cycle->log, -result, "close() %d failed", closing->fd);
    ngx_free(closing);
}

void ngx_flexsc_post_close(int fd)
{
    closing_t *closing = ngx_alloc(sizeof(*closing), ngx_cycle->log);

    if (!closing) {
        close_now(fd);
        return;
    }
    *closing = (closing_t){.call.handler = on_closed, .fd = fd};
    ngx_flexsc_post(&closing->call, SYS_close, fd, 0, 0, 0, 0);
}

ngx_uint_t ngx_flexsc_busy(void)
{
    return in_flight > STANDING_CALLS;
}

/* nginx expires its own timers. This one only ends the wait. */
static void on_deadline(struct flexsc_timer *timer)
{
}

ngx_int_t ngx_flexsc_process_events(ngx_cycle_t *cycle, ngx_msec_t timer, ngx_uint_t flags)
{
    static struct flexsc_timer deadline = {.handler = on_deadline};
    int status = 0;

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
