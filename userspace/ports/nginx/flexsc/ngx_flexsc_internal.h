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

/* nginx's default for a request's header. */
#define NGX_FLEXSC_IDLE_BUFFER 1024

typedef struct ngx_flexsc_call_s ngx_flexsc_call_t;
typedef struct ngx_flexsc_write_s ngx_flexsc_write_t;

/* The first member of whatever it belongs to. */
struct ngx_flexsc_call_s {
    struct flexsc_event event;
    void (*handler)(ngx_flexsc_call_t *call, long result);
    ngx_flexsc_call_t *next_failed;
};

typedef struct {
    ngx_flexsc_call_t call;
    u_char *start, *pos, *last;
    size_t size;
    ngx_err_t error;
    unsigned reading : 1;
    unsigned ended : 1; /* by end of file, or by `error` */
    u_char *idle_buffer;
} ngx_flexsc_input_t;

typedef enum {
    NGX_FLEXSC_NO_DATA,
    NGX_FLEXSC_SENDING,
    NGX_FLEXSC_SENT, /* nginx has yet to pick up the result */
    NGX_FLEXSC_FULL, /* waiting for the client to read */
} ngx_flexsc_stage_t;

typedef struct {
    ngx_flexsc_write_t *first, *last; /* only the first is in flight */
    ngx_flexsc_stage_t stage;
    long result;
    unsigned watched : 1;
    unsigned trapping : 1;
    unsigned woken : 1; /* room appeared while a call was in flight */
} ngx_flexsc_output_t;

/* A client's socket. It outlives its connection until the kernel has let go of it. */
typedef struct {
    ngx_flexsc_input_t in;
    ngx_flexsc_output_t out;
    ngx_connection_t *connection; /* NULL once nginx has closed it */
    ngx_socket_t fd;
    ngx_uint_t holds; /* calls that use the request's memory or files */
    ngx_pool_t *request_pool, *connection_pool;
    u_char idle_buffer[NGX_FLEXSC_IDLE_BUFFER]; /* last, since it need not be cleared */
} ngx_flexsc_socket_t;

/* ngx_flexsc_module.c */
extern ngx_module_t ngx_flexsc_module;
char *ngx_flexsc_try(ngx_cycle_t *cycle);

/* ngx_flexsc_calls.c */
void ngx_flexsc_post(ngx_flexsc_call_t *call, long nr, long a0, long a1, long a2, long a3, long a4);
void ngx_flexsc_post_close(int fd);
ngx_int_t ngx_flexsc_process_events(ngx_cycle_t *cycle, ngx_msec_t timer, ngx_uint_t flags);

/* ngx_flexsc_watch.c */
ngx_int_t ngx_flexsc_watch_init(ngx_cycle_t *cycle);
ngx_int_t ngx_flexsc_watch(ngx_connection_t *c, uint32_t events);
ngx_int_t ngx_flexsc_unwatch(ngx_connection_t *c);

/* ngx_flexsc_accept.c */
void ngx_flexsc_listener_ready(ngx_connection_t *listener);

/* ngx_flexsc_socket.c */
ngx_flexsc_socket_t *ngx_flexsc_socket(ngx_socket_t fd);
ngx_int_t ngx_flexsc_adopt(ngx_connection_t *c);
void ngx_flexsc_reap(ngx_flexsc_socket_t *s);

/* ngx_flexsc_recv.c */
void ngx_flexsc_input_init(ngx_flexsc_input_t *in, u_char *idle_buffer);
void ngx_flexsc_input_free(ngx_flexsc_input_t *in);
void ngx_flexsc_want_input(ngx_flexsc_socket_t *s);
ssize_t ngx_flexsc_recv(ngx_connection_t *c, u_char *buffer, size_t size);

/* ngx_flexsc_send.c */
void ngx_flexsc_cancel_output(ngx_flexsc_socket_t *s);
void ngx_flexsc_writable(ngx_flexsc_socket_t *s);

#endif
