// SPDX-License-Identifier: MIT
/* The life of a client's socket, and of the memory that its calls use. */
#include "ngx_flexsc_internal.h"

/* By descriptor, since that is all that some of nginx's callers have. */
static ngx_flexsc_socket_t **sockets;
static size_t capacity;

ngx_flexsc_socket_t *ngx_flexsc_socket(ngx_socket_t fd)
{
    return (size_t)fd < capacity ? sockets[fd] : NULL;
}

static bool make_room(const ngx_connection_t *c)
{
    if ((size_t)c->fd < capacity)
        return true;

    size_t larger = 2 * ((size_t)c->fd + 1);
    ngx_flexsc_socket_t **table =
        (ngx_flexsc_socket_t **)ngx_calloc(larger * sizeof(void *), c->log);

    if (!table)
        return false;
    for (size_t fd = 0; fd < capacity; fd++)
        table[fd] = sockets[fd];
    ngx_free((void *)sockets);
    sockets = table;
    capacity = larger;
    return true;
}

ngx_int_t ngx_flexsc_adopt(ngx_connection_t *c)
{
    /*
     * The socket is blocking, and sendfile() has no flag to say otherwise. The shortest timeout
     * makes a write to a full socket end with EAGAIN all the same.
     */
    static const struct timeval instant = {.tv_usec = 1};
    ngx_flexsc_socket_t *s = make_room(c) ? ngx_alloc(sizeof(*s), c->log) : NULL;

    if (!s)
        return NGX_ERROR;
    ngx_memzero(s, offsetof(ngx_flexsc_socket_t, idle_buffer));
    s->connection = c;
    s->fd = c->fd;
    ngx_flexsc_input_init(&s->in, s->idle_buffer);
    sockets[c->fd] = s;

    c->recv = ngx_flexsc_recv;
    c->recv_chain = NULL; /* only upstream connections use it */
    return ngx_flexsc_setsockopt(c->fd, SOL_SOCKET, SO_SNDTIMEO, &instant, sizeof(instant))
               ? NGX_ERROR
               : NGX_OK;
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

/* Finishes closing, once no call is left. Until then the descriptor's number cannot be reused. */
void ngx_flexsc_reap(ngx_flexsc_socket_t *s)
{
    if (s->connection || s->holds || s->out.first || s->in.reading)
        return;
    destroy_pool(s->request_pool);
    destroy_pool(s->connection_pool);
    ngx_flexsc_post_close(s->fd);
    ngx_flexsc_input_free(&s->in);
    ngx_free(s);
}

int ngx_flexsc_close(ngx_socket_t fd)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(fd);

    if (!s)
        return close(fd);
    sockets[fd] = NULL;
    s->connection = NULL;
    flexsc_cancel(&s->in.call.event);
    ngx_flexsc_cancel_output(s);
    ngx_flexsc_reap(s);
    return 0;
}
