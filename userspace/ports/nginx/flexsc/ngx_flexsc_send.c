// SPDX-License-Identifier: MIT
/* Writing. Calls in flight have no order, so a socket's are queued and posted one at a time. */
#include "ngx_flexsc_internal.h"

#include <sys/epoll.h>
#include <sys/syscall.h>

/* A longer chain makes a short write, and nginx comes back with the rest. */
#define MAX_IOVECS 16

struct ngx_flexsc_write_s {
    ngx_flexsc_call_t call;
    ngx_flexsc_socket_t *socket;
    ngx_flexsc_write_t *next;
    long nr, args[4]; /* after the descriptor */
    union {
        struct iovec iov[MAX_IOVECS];
        off_t offset;
        u_char option[sizeof(struct timeval)];
    };
};

static bool carries_data(const ngx_flexsc_write_t *w)
{
    return w->nr == SYS_writev || w->nr == SYS_sendfile;
}

static void post_first(ngx_flexsc_socket_t *s)
{
    ngx_flexsc_write_t *w = s->out.first;

    s->out.woken = 0;
    ngx_flexsc_post(&w->call, w->nr, s->fd, w->args[0], w->args[1], w->args[2], w->args[3]);
    if (!s->connection)
        ngx_flexsc_cancel_output(s);
}

/* Options still apply to a socket that is closing: SO_LINGER decides how it closes. */
void ngx_flexsc_cancel_output(ngx_flexsc_socket_t *s)
{
    if (s->out.first && carries_data(s->out.first))
        flexsc_cancel(&s->out.first->call.event);
}

static void wake_writer(ngx_flexsc_socket_t *s, ngx_flexsc_stage_t stage)
{
    ngx_event_t *wev = s->connection->write;

    s->out.stage = stage;
    wev->ready = 1;
    wev->handler(wev);
}

static void on_data_sent(ngx_flexsc_socket_t *s, long result)
{
    if (result == -EINTR || (result == -EAGAIN && s->out.woken)) {
        wake_writer(s, NGX_FLEXSC_NO_DATA);
        return;
    }
    if (result == -EAGAIN) {
        if (s->out.watched ||
            ngx_flexsc_watch(s->connection, EPOLLIN | EPOLLOUT | EPOLLRDHUP) == NGX_OK) {
            s->out.watched = 1;
            s->out.stage = NGX_FLEXSC_FULL;
            return;
        }
        result = -ENOMEM;
    }
    s->out.result = result;
    wake_writer(s, NGX_FLEXSC_SENT);
}

static void on_written(ngx_flexsc_call_t *call, long result)
{
    ngx_flexsc_write_t *w = (ngx_flexsc_write_t *)call;
    ngx_flexsc_socket_t *s = w->socket;
    char *failure = w->nr == SYS_shutdown ? "shutdown() failed" : "setsockopt() failed";
    bool data = carries_data(w);

    s->out.first = w->next;
    ngx_free(w);
    if (s->out.first)
        post_first(s);
    if (data)
        s->holds--;

    if (!s->connection)
        ngx_flexsc_reap(s);
    else if (data)
        on_data_sent(s, result);
    else if (result < 0)
        ngx_connection_error(s->connection, (ngx_err_t)-result, failure);
}

void ngx_flexsc_writable(ngx_flexsc_socket_t *s)
{
    if (s->out.stage == NGX_FLEXSC_FULL)
        wake_writer(s, NGX_FLEXSC_NO_DATA);
    else
        s->out.woken = 1;
}

ngx_uint_t ngx_flexsc_posts(const ngx_connection_t *c)
{
    const ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);

    return s && !s->out.trapping;
}

void ngx_flexsc_set_trapping(ngx_connection_t *c, ngx_uint_t trapping)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);

    /* A trapping write must not overtake a posted one. */
    if (!s || s->out.stage != NGX_FLEXSC_NO_DATA)
        return;
    s->out.trapping = trapping;
    /* Nothing watches a socket that a trapping write found full. */
    if (!c->write->ready) {
        c->write->ready = 1;
        ngx_post_event(c->write, &ngx_posted_events);
    }
}

static ngx_flexsc_write_t *new_write(ngx_flexsc_socket_t *s, long nr)
{
    ngx_flexsc_write_t *w = ngx_alloc(sizeof(*w), s->connection->log);

    if (w) {
        ngx_memzero(w, offsetof(ngx_flexsc_write_t, iov));
        w->call.handler = on_written;
        w->socket = s;
        w->nr = nr;
    }
    return w;
}

static void enqueue(ngx_flexsc_write_t *w)
{
    ngx_flexsc_socket_t *s = w->socket;

    if (carries_data(w)) {
        s->out.stage = NGX_FLEXSC_SENDING;
        s->holds++;
    }
    if (s->out.first) {
        s->out.last->next = w;
    } else {
        s->out.first = w;
        post_first(s);
    }
    s->out.last = w;
}

/* nginx's chain has not moved since the call was posted, so the result is for its head. */
static ssize_t take_result(ngx_flexsc_socket_t *s, char *failure)
{
    if (s->out.stage != NGX_FLEXSC_SENT)
        return NGX_AGAIN;
    s->out.stage = NGX_FLEXSC_NO_DATA;
    if (s->out.result >= 0)
        return s->out.result;
    s->connection->write->error = 1;
    ngx_connection_error(s->connection, (ngx_err_t)-s->out.result, failure);
    return NGX_ERROR;
}

ssize_t ngx_flexsc_writev(ngx_connection_t *c, ngx_iovec_t *vec)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);

    if (s->out.stage != NGX_FLEXSC_NO_DATA)
        return take_result(s, "writev() failed");
    if (!vec->count)
        return 0;

    ngx_flexsc_write_t *w = new_write(s, SYS_writev);
    ngx_uint_t count = ngx_min(vec->count, MAX_IOVECS);

    if (!w)
        return NGX_ERROR;
    ngx_memcpy(w->iov, vec->iovs, count * sizeof(*w->iov));
    w->args[0] = (long)w->iov;
    w->args[1] = (long)count;
    enqueue(w);
    return NGX_AGAIN;
}

ssize_t ngx_flexsc_sendfile(ngx_connection_t *c, ngx_buf_t *file, size_t size)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);

    if (s->out.stage != NGX_FLEXSC_NO_DATA) {
        ssize_t sent = take_result(s, "sendfile() failed");

        if (sent)
            return sent;
        ngx_log_error(NGX_LOG_ALERT, c->log, 0, "\"%s\" now ends before offset %O",
                      file->file->name.data, file->file_pos);
        return NGX_ERROR;
    }

    ngx_flexsc_write_t *w = new_write(s, SYS_sendfile);

    if (!w)
        return NGX_ERROR;
    w->offset = file->file_pos;
    w->args[0] = file->file->fd;
    w->args[1] = (long)&w->offset;
    w->args[2] = (long)size;
    enqueue(w);
    return NGX_AGAIN;
}

int ngx_flexsc_setsockopt(ngx_socket_t fd, int level, int name, const void *value, socklen_t length)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(fd);
    ngx_flexsc_write_t *w;

    if (!s || length > sizeof(w->option))
        return setsockopt(fd, level, name, value, length);
    w = new_write(s, SYS_setsockopt);
    if (!w)
        return -1;
    ngx_memcpy(w->option, value, length);
    w->args[0] = level;
    w->args[1] = name;
    w->args[2] = (long)w->option;
    w->args[3] = length;
    enqueue(w);
    return 0;
}

int ngx_flexsc_shutdown(ngx_socket_t fd, int how)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(fd);

    if (!s)
        return shutdown(fd, how);

    ngx_flexsc_write_t *w = new_write(s, SYS_shutdown);

    if (!w)
        return -1;
    w->args[0] = how;
    enqueue(w);
    return 0;
}
