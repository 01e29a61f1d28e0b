// SPDX-License-Identifier: MIT
/*
 * Reading. The kernel writes only to the port's own buffers, because nginx frees its buffers while
 * a connection is idle, and keeps some on the stack. A socket has one only while data waits in it.
 */
#include "ngx_flexsc_internal.h"

/* An odd number of cache lines, so that the buffers' starts do not compete for a set. */
#define BUFFER_SIZE (16 * 1024 + 64)

static ngx_flexsc_spares_t spares;

static void *get_buffer(void *unused)
{
    return ngx_flexsc_take(&spares, BUFFER_SIZE);
}

static void put_buffer(void *buffer, void *unused)
{
    ngx_flexsc_keep(&spares, buffer);
}

const struct flexsc_buffers ngx_flexsc_buffers = {BUFFER_SIZE, get_buffer, put_buffer, NULL};

void ngx_flexsc_input_free(ngx_flexsc_input_t *in)
{
    if (in->start)
        put_buffer(in->start, NULL);
    in->start = in->pos = in->last = NULL;
}

static void on_received(ngx_flexsc_call_t *call, long result)
{
    ngx_flexsc_socket_t *s = (ngx_flexsc_socket_t *)call;

    s->in.reading = 0;
    if (result > 0) {
        s->in.start = s->in.pos = flexsc_buffer(&call->event);
        s->in.last = s->in.start + result;
    }
    if (!s->connection) {
        ngx_flexsc_reap(s);
        return;
    }

    ngx_event_t *rev = s->connection->read;

    if (result <= 0) {
        s->in.ended = 1;
        s->in.error = (ngx_err_t)-result;
        /* A client that has only shut down its side still gets what can be sent at once. */
        if (s->out.stage == NGX_FLEXSC_NO_DATA)
            rev->pending_eof = 1;
    }
    rev->active = 0;
    rev->ready = 1;
    rev->handler(rev);
}

void ngx_flexsc_want_input(ngx_flexsc_socket_t *s)
{
    ngx_flexsc_input_t *in = &s->in;

    if (in->reading || in->ended || in->start)
        return;
    in->call.handler = on_received;
    in->reading = 1;
    s->connection->read->active = 1;
    ngx_flexsc_post_recv(&in->call, s->fd);
}

ssize_t ngx_flexsc_recv(ngx_connection_t *c, u_char *buffer, size_t size)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);
    ngx_flexsc_input_t *in = &s->in;
    size_t waiting = in->last - in->pos;

    if (waiting) {
        size = ngx_min(size, waiting);
        ngx_memcpy(buffer, in->pos, size);
        in->pos += size;
        c->read->ready = in->pos < in->last || in->last == in->start + BUFFER_SIZE;
        if (in->pos == in->last)
            ngx_flexsc_input_free(in);
        return (ssize_t)size;
    }

    c->read->ready = 0;
    if (!in->ended) {
        ngx_flexsc_want_input(s);
        return NGX_AGAIN;
    }
    if (!in->error) {
        c->read->eof = 1;
        return 0;
    }
    if (ngx_connection_error(c, in->error, "recv() failed") != NGX_ERROR)
        return 0;
    c->read->error = 1;
    return NGX_ERROR;
}
