// SPDX-License-Identifier: MIT
/* The life of a client's socket, and of the memory that its calls use. */
#include "ngx_flexsc_internal.h"

ngx_flexsc_socket_t **ngx_flexsc_sockets;
size_t ngx_flexsc_nr_sockets;

static ngx_flexsc_spares_t spares;

static bool make_room(const ngx_connection_t *c)
{
    if ((size_t)c->fd < ngx_flexsc_nr_sockets)
        return true;

    size_t larger = 2 * ((size_t)c->fd + 1);
    ngx_flexsc_socket_t **table =
        (ngx_flexsc_socket_t **)ngx_calloc(larger * sizeof(void *), c->log);

    if (!table)
        return false;
    for (size_t fd = 0; fd < ngx_flexsc_nr_sockets; fd++)
        table[fd] = ngx_flexsc_sockets[fd];
    ngx_free((void *)ngx_flexsc_sockets);
    ngx_flexsc_sockets = table;
    ngx_flexsc_nr_sockets = larger;
    return true;
}

ngx_int_t ngx_flexsc_adopt(ngx_connection_t *c)
{
    ngx_flexsc_socket_t *s = make_room(c) ? ngx_flexsc_take(&spares, sizeof(*s)) : NULL;

    if (!s)
        return NGX_ERROR;
    *s = (ngx_flexsc_socket_t){.connection = c, .fd = c->fd, .out.file = NGX_INVALID_FILE};
    ngx_flexsc_sockets[c->fd] = s;
    c->recv = ngx_flexsc_recv;
    c->recv_chain = NULL; /* only upstream connections use it */
    return NGX_OK;
}

ngx_uint_t ngx_flexsc_keep_pool(ngx_connection_t *c, ngx_pool_t *pool)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);

    if (!s || !s->holds)
        return 0;
    /* The connection's pool has the log that the request's cleanups write to. */
    if (pool == c->pool)
        s->connection_pool = pool;
    else
        s->request_pool = pool;
    return 1;
}

static void destroy_pool(ngx_pool_t *pool)
{
    if (pool) {
        /* It would describe whichever connection has the slot now. */
        pool->log->handler = NULL;
        ngx_destroy_pool(pool);
    }
}

/*
 * Closes as far as the calls in flight allow. The descriptor's close is last in its queue, and
 * waits for the read, which could otherwise find another client under its number.
 */
void ngx_flexsc_reap(ngx_flexsc_socket_t *s)
{
    if (s->connection || s->holds || s->in.reading)
        return;
    destroy_pool(s->request_pool);
    destroy_pool(s->connection_pool);
    s->request_pool = s->connection_pool = NULL;
    if (!s->closing)
        s->closing = ngx_flexsc_enqueue_close(s, s->fd);
    if (s->out.first)
        return;

    if (!s->closing)
        close(s->fd);
    ngx_flexsc_input_free(&s->in);
    ngx_flexsc_keep(&spares, s);
}

int ngx_flexsc_close(ngx_socket_t fd)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(fd);

    if (!s)
        return close(fd);
    ngx_flexsc_sockets[fd] = NULL;
    s->connection = NULL;
    if (s->in.reading)
        flexsc_cancel(&s->in.call.event);
    ngx_flexsc_reap(s);
    return 0;
}
