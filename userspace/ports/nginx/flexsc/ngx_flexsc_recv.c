// SPDX-License-Identifier: MIT
/*
 * Reading. The kernel writes only to the socket's own buffer, because nginx frees its buffers
 * while a connection is idle, and keeps some on the stack.
 */
#include "ngx_flexsc_internal.h"

#include <sys/syscall.h>

#define GROWTH 4
#define MAX_BUFFER ((size_t)64 * 1024)

static bool was_filled(const ngx_flexsc_input_t *in)
{
    return in->last == in->start + in->size;
}

static void use_buffer(ngx_flexsc_input_t *in, u_char *start, size_t size)
{
    in->start = in->pos = in->last = start;
    in->size = size;
}

void ngx_flexsc_input_free(ngx_flexsc_input_t *in)
{
    if (in->start != in->idle_buffer)
        ngx_free(in->start);
}

/* Large while a body streams in, and small again for the wait that follows. */
static void choose_buffer(ngx_flexsc_input_t *in, ngx_log_t *log)
{
    size_t size = was_filled(in) ? ngx_min(GROWTH * in->size, MAX_BUFFER) : 0;

    ngx_flexsc_input_free(in);

    u_char *large = size ? ngx_alloc(size, log) : NULL;

    use_buffer(in, large ? large : in->idle_buffer, large ? size : NGX_FLEXSC_IDLE_BUFFER);
}

static void on_received(ngx_flexsc_call_t *call, long result)
{
    ngx_flexsc_socket_t *s = (ngx_flexsc_socket_t *)call;

    s->in.reading = 0;
    if (!s->connection) {
        ngx_flexsc_reap(s);
        return;
    }

    ngx_event_t *rev = s->connection->read;

    if (result > 0) {
        s->in.last += result;
    } else {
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

void ngx_flexsc_input_init(ngx_flexsc_input_t *in, u_char *idle_buffer)
{
    in->idle_buffer = idle_buffer;
    in->call.handler = on_received;
    use_buffer(in, in->idle_buffer, NGX_FLEXSC_IDLE_BUFFER);
}

void ngx_flexsc_want_input(ngx_flexsc_socket_t *s)
{
    ngx_flexsc_input_t *in = &s->in;

    if (in->reading || in->ended || in->pos < in->last)
        return;
    choose_buffer(in, s->connection->log);
    in->reading = 1;
    s->connection->read->active = 1;
    ngx_flexsc_post(&in->call, SYS_recvfrom, s->fd, (long)in->start, (long)in->size, 0, 0);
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
        c->read->ready = in->pos < in->last || was_filled(in);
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
