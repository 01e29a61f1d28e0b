/* SPDX-License-Identifier: MIT */
/*
 * nginx's readiness model on top of completions. An event is "ready" when a result is waiting to
 * be picked up, and a read event is "active" while its call is in flight.
 */
#ifndef NGX_FLEXSC_INTERNAL_H
#define NGX_FLEXSC_INTERNAL_H

#include <ngx_config.h>

#include <ngx_core.h>
#include <ngx_event.h>

#include <flexsc.h>

typedef struct ngx_flexsc_call_s ngx_flexsc_call_t;
typedef struct ngx_flexsc_batch_s ngx_flexsc_batch_t;
typedef struct ngx_flexsc_socket_s ngx_flexsc_socket_t;

/* The first member of whatever it belongs to. */
struct ngx_flexsc_call_s {
    struct flexsc_event event;
    void (*handler)(ngx_flexsc_call_t *call, long result);
    ngx_flexsc_call_t *next_failed;
};

typedef struct {
    ngx_flexsc_call_t call;
    u_char *start, *pos, *last; /* NULL unless data waits */
    ngx_err_t error;
    unsigned reading : 1;
    unsigned ended : 1; /* by end of file, or by `error` */
} ngx_flexsc_input_t;

typedef enum {
    NGX_FLEXSC_NO_DATA,
    NGX_FLEXSC_SENDING,
    NGX_FLEXSC_SENT, /* nginx has yet to pick up the result */
    NGX_FLEXSC_FULL, /* waiting for the client to read */
} ngx_flexsc_stage_t;

typedef struct {
    ngx_flexsc_batch_t *first, *last; /* only the first is in flight */
    ngx_flexsc_socket_t *next_unposted;
    size_t owed; /* bytes that nginx takes to be written, and that the socket has yet to take */
    ngx_msec_t timeout;
    long result;
    ngx_flexsc_stage_t stage;
    ngx_fd_t file; /* the last that the port opened, for as long as it is nginx's */
    unsigned watched : 1;
    unsigned hurried : 1;
    unsigned woken : 1; /* room appeared while a call was in flight */
} ngx_flexsc_output_t;

/* A client's socket. It outlives its connection until the kernel has let go of it. */
struct ngx_flexsc_socket_s {
    ngx_flexsc_input_t in;
    ngx_flexsc_output_t out;
    ngx_connection_t *connection; /* NULL once nginx has closed it */
    ngx_socket_t fd;
    ngx_uint_t holds; /* calls that use the request's memory or files */
    ngx_pool_t *request_pool, *connection_pool;
    unsigned closing : 1; /* its close is queued */
};

/* Freed objects of one size, the last of which is still in the cache. */
typedef struct {
    void *first;
    ngx_int_t count;
} ngx_flexsc_spares_t;

#ifdef __SANITIZE_ADDRESS__
#define NGX_FLEXSC_SPARES 0
#else
#define NGX_FLEXSC_SPARES 256
#endif

static inline void *ngx_flexsc_take(ngx_flexsc_spares_t *spares, size_t size)
{
    void *object = spares->first;

    if (!object)
        return ngx_alloc(size, ngx_cycle->log);
    spares->first = *(void **)object;
    spares->count--;
    return object;
}

static inline void ngx_flexsc_keep(ngx_flexsc_spares_t *spares, void *object)
{
    if (spares->count >= NGX_FLEXSC_SPARES) {
        ngx_free(object);
        return;
    }
    *(void **)object = spares->first;
    spares->first = object;
    spares->count++;
}

/* ngx_flexsc_module.c */
extern ngx_module_t ngx_flexsc_module;
char *ngx_flexsc_try(ngx_cycle_t *cycle);

/* ngx_flexsc_calls.c */
void ngx_flexsc_post(ngx_flexsc_call_t *call, long nr, long a0, long a1, long a2, long a3, long a4);
void ngx_flexsc_post_recv(ngx_flexsc_call_t *call, int fd);
void ngx_flexsc_post_chain(ngx_flexsc_call_t *call, struct flexsc_step *steps, unsigned count);
ngx_int_t ngx_flexsc_process_events(ngx_cycle_t *cycle, ngx_msec_t timer, ngx_uint_t flags);

/* ngx_flexsc_watch.c */
ngx_int_t ngx_flexsc_watch_init(ngx_cycle_t *cycle);
ngx_int_t ngx_flexsc_watch(ngx_connection_t *c, uint32_t events);
ngx_int_t ngx_flexsc_unwatch(ngx_connection_t *c);

/* ngx_flexsc_accept.c */
ngx_int_t ngx_flexsc_listen(ngx_connection_t *c);
void ngx_flexsc_stop_listening(ngx_connection_t *c);

/* ngx_flexsc_socket.c */
extern ngx_flexsc_socket_t **ngx_flexsc_sockets;
extern size_t ngx_flexsc_nr_sockets;

/* By descriptor, since that is all that some of nginx's callers have. */
static inline ngx_flexsc_socket_t *ngx_flexsc_socket(ngx_socket_t fd)
{
    return (size_t)fd < ngx_flexsc_nr_sockets ? ngx_flexsc_sockets[fd] : NULL;
}

ngx_int_t ngx_flexsc_adopt(ngx_connection_t *c);
void ngx_flexsc_reap(ngx_flexsc_socket_t *s);

/* ngx_flexsc_recv.c */
extern const struct flexsc_buffers ngx_flexsc_buffers;
void ngx_flexsc_input_free(ngx_flexsc_input_t *in);
void ngx_flexsc_want_input(ngx_flexsc_socket_t *s);
ssize_t ngx_flexsc_recv(ngx_connection_t *c, u_char *buffer, size_t size);

/* ngx_flexsc_queue.c */
typedef enum {
    NGX_FLEXSC_CONTROL, /* a failure is only logged */
    NGX_FLEXSC_OWED,    /* data that must go out whole, or else the connection ends */
    NGX_FLEXSC_AWAITED, /* data whose result nginx waits for */
} ngx_flexsc_duty_t;

/* Returns NULL if memory ran out. `room` gets `size` bytes that last as long as the call. */
struct flexsc_step *ngx_flexsc_enqueue(ngx_flexsc_socket_t *s, uint32_t nr, ngx_flexsc_duty_t duty,
                                       size_t size, void **room);
bool ngx_flexsc_enqueue_close(ngx_flexsc_socket_t *s, int fd);
void ngx_flexsc_post_queues(void);
bool ngx_flexsc_has_unposted(void);

/* ngx_flexsc_send.c */
void ngx_flexsc_sent(ngx_flexsc_socket_t *s, long result);
void ngx_flexsc_close_file(ngx_flexsc_socket_t *s, ngx_fd_t fd);
void ngx_flexsc_writable(ngx_flexsc_socket_t *s);

#endif
