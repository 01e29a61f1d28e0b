// SPDX-License-Identifier: MIT
/*
 * The waits that are rare: the master's channel, and sockets that are too full to write to. They
 * share one posted epoll_wait().
 */
#include "ngx_flexsc_internal.h"

#include <sys/epoll.h>
#include <sys/syscall.h>

#define MAX_EVENTS 256

static ngx_connection_t *connections;
static int epoll_fd;
static ngx_flexsc_call_t waiting;
static struct epoll_event events[MAX_EVENTS];

/* An event can arrive after its connection's slot has been reused, so it names both. */
static uint64_t tag_of(const ngx_connection_t *c)
{
    return (uint64_t)(c - connections) << 32 | (uint32_t)c->number;
}

static ngx_connection_t *connection_of(uint64_t tag)
{
    ngx_connection_t *c = &connections[tag >> 32];

    return c->fd != -1 && tag_of(c) == tag ? c : NULL;
}

static void on_client_event(ngx_connection_t *c, const struct epoll_event *event)
{
    /* Tells nginx to linger before it closes, or the unread input would reset the connection. */
    if ((event->events & EPOLLIN) && !c->read->active)
        c->read->ready = 1;

    if (event->events & (EPOLLRDHUP | EPOLLERR | EPOLLHUP)) {
        c->read->pending_eof = 1;
        c->read->handler(c->read);
    }
    if ((event->events & (EPOLLOUT | EPOLLERR | EPOLLHUP)) && connection_of(event->data.u64))
        ngx_flexsc_writable(ngx_flexsc_socket(c->fd));
}

static void post_wait(void)
{
    ngx_flexsc_post(&waiting, SYS_epoll_wait, epoll_fd, (long)events, MAX_EVENTS, -1, 0);
}

static void on_events(ngx_flexsc_call_t *call, long count)
{
    if (count < 0 && count != -EINTR)
        ngx_log_error(NGX_LOG_ALERT, ngx_cycle->log, -count, "epoll_wait() failed");

    for (long i = 0; i < count; i++) {
        ngx_connection_t *c = connection_of(events[i].data.u64);

        if (!c)
            continue;
        if (c->read->channel)
            c->read->handler(c->read);
        else
            on_client_event(c, &events[i]);
    }
    post_wait();
}

ngx_int_t ngx_flexsc_watch_init(ngx_cycle_t *cycle)
{
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_fd == -1) {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, ngx_errno, "epoll_create1() failed");
        return NGX_ERROR;
    }
    waiting.handler = on_events;
    post_wait();
    return NGX_OK;
}

static ngx_int_t control(ngx_connection_t *c, int operation, uint32_t mask)
{
    struct epoll_event event = {.events = mask | EPOLLET, .data.u64 = tag_of(c)};

    if (epoll_ctl(epoll_fd, operation, c->fd, &event) == -1) {
        ngx_log_error(NGX_LOG_ALERT, c->log, ngx_errno, "epoll_ctl(%d, %d) failed", operation,
                      c->fd);
        return NGX_ERROR;
    }
    return NGX_OK;
}

ngx_int_t ngx_flexsc_watch(ngx_connection_t *c, uint32_t mask)
{
    /* nginx allocates them after it has initialised the module. */
    connections = ngx_cycle->connections;
    return control(c, EPOLL_CTL_ADD, mask);
}

ngx_int_t ngx_flexsc_unwatch(ngx_connection_t *c)
{
    return control(c, EPOLL_CTL_DEL, 0);
}
