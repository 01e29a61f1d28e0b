// SPDX-License-Identifier: MIT
/*
 * A socket's writes, options and closes, in order. What one turn of the loop queues is posted as
 * one chain at its end. A small reply is cork, header, file, and the closes of file and socket.
 */
#include "ngx_flexsc_internal.h"

#include <sys/syscall.h>

#define MAX_STEPS 7
/* Enough for a header and the small arguments. A batch that needs more is made to measure. */
#define USUAL_ROOM 512

struct ngx_flexsc_batch_s {
    ngx_flexsc_call_t call;
    ngx_flexsc_socket_t *socket;
    ngx_flexsc_batch_t *next;
    ngx_event_t *timer; /* only once the socket has been found full */
    uint32_t used, size;
    uint8_t done, count;
    bool posted;
    uint8_t duties[MAX_STEPS];
    struct flexsc_step steps[MAX_STEPS];
    long room[];
};

static ngx_flexsc_spares_t spares;
static ngx_flexsc_socket_t *unposted, **last_unposted = &unposted;

static void on_batch_done(ngx_flexsc_call_t *call, long result);

static void post_batch(ngx_flexsc_batch_t *b)
{
    b->posted = true;
    ngx_flexsc_post_chain(&b->call, b->steps + b->done, b->count - b->done);
}

void ngx_flexsc_post_queues(void)
{
    for (; unposted; unposted = unposted->out.next_unposted)
        post_batch(unposted->out.first);
    last_unposted = &unposted;
}

bool ngx_flexsc_has_unposted(void)
{
    return unposted;
}

static void post_at_end_of_turn(ngx_flexsc_socket_t *s)
{
    s->out.next_unposted = NULL;
    *last_unposted = s;
    last_unposted = &s->out.next_unposted;
}

static ngx_flexsc_batch_t *add_batch(ngx_flexsc_socket_t *s, size_t size)
{
    ngx_flexsc_batch_t *b = size <= USUAL_ROOM
                                ? ngx_flexsc_take(&spares, sizeof(*b) + USUAL_ROOM)
                                : ngx_alloc(sizeof(*b) + size + USUAL_ROOM, ngx_cycle->log);

    if (!b)
        return NULL;
    ngx_memzero(b, offsetof(ngx_flexsc_batch_t, duties));
    b->call.handler = on_batch_done;
    b->socket = s;
    b->size = size <= USUAL_ROOM ? USUAL_ROOM : size + USUAL_ROOM;
    if (s->out.first) {
        s->out.last->next = b;
    } else {
        s->out.first = b;
        post_at_end_of_turn(s);
    }
    s->out.last = b;
    return b;
}

struct flexsc_step *ngx_flexsc_enqueue(ngx_flexsc_socket_t *s, uint32_t nr, ngx_flexsc_duty_t duty,
                                       size_t size, void **room)
{
    ngx_flexsc_batch_t *b = s->out.last;

    size = ngx_align(size, sizeof(long));
    if (!s->out.first || b->posted || b->count == MAX_STEPS || b->used + size > b->size)
        b = add_batch(s, size);
    if (!b)
        return NULL;
    if (size)
        *room = (char *)b->room + b->used;
    b->used += size;
    b->duties[b->count] = duty;
    b->steps[b->count] = (struct flexsc_step){.nr = nr, .args = {s->fd}};
    return &b->steps[b->count++];
}

bool ngx_flexsc_enqueue_close(ngx_flexsc_socket_t *s, int fd)
{
    struct flexsc_step *step = ngx_flexsc_enqueue(s, SYS_close, NGX_FLEXSC_CONTROL, 0, NULL);

    if (step)
        step->args[0] = fd;
    return step;
}

static ngx_log_t *log_of(const ngx_flexsc_socket_t *s)
{
    return s->connection ? s->connection->log : ngx_cycle->log;
}

/* A client that goes away is no news, as in ngx_connection_error(). */
static void log_failure(const ngx_flexsc_socket_t *s, const struct flexsc_step *step)
{
    ngx_err_t error = (ngx_err_t)-step->ret;
    bool gone = error == NGX_ECONNRESET || error == NGX_EPIPE || error == NGX_ENOTCONN ||
                error == NGX_ETIMEDOUT || error == NGX_EHOSTUNREACH || error == NGX_ENETUNREACH;
    const char *name = step->nr == SYS_close        ? "close"
                       : step->nr == SYS_shutdown   ? "shutdown"
                       : step->nr == SYS_setsockopt ? "setsockopt"
                       : step->nr == SYS_sendfile   ? "sendfile"
                                                    : "send";

    ngx_log_error((gone ? NGX_LOG_INFO : NGX_LOG_ALERT), log_of(s), error, "%s() failed%s", name,
                  error ? "" : ": the file was truncated");
}

/* The writes that are left then fail by themselves, and a pending read finds the end. */
static void break_connection(const ngx_flexsc_socket_t *s)
{
    shutdown(s->fd, SHUT_RDWR);
}

static void on_timeout(ngx_event_t *timer)
{
    const ngx_flexsc_socket_t *s = timer->data;

    ngx_log_error(NGX_LOG_INFO, log_of(s), NGX_ETIMEDOUT, "client timed out");
    break_connection(s);
}

/* The socket is full. nginx has moved on, so send_timeout is kept here. */
static bool wait_for_room(ngx_flexsc_batch_t *b, struct flexsc_step *step)
{
    if (!b->timer)
        b->timer = ngx_calloc(sizeof(*b->timer), ngx_cycle->log);
    if (!b->timer)
        return false;
    b->timer->handler = on_timeout;
    b->timer->data = b->socket;
    b->timer->log = ngx_cycle->log;
    ngx_add_timer(b->timer, b->socket->out.timeout);

    step->flags = 0;
    if (step->nr == SYS_sendto)
        step->args[3] &= ~MSG_DONTWAIT;
    return true;
}

/* Returns false if the step has been set up to send the rest. */
static bool settle_debt(ngx_flexsc_batch_t *b, struct flexsc_step *step)
{
    long *left = &step->args[step->nr == SYS_sendfile ? 3 : 2];
    long sent = ngx_max(step->ret, 0);

    b->socket->out.owed -= sent;
    *left -= sent;
    if (!*left)
        return true;

    if (step->nr == SYS_sendto)
        step->args[1] += sent;
    if ((sent || step->ret == -EAGAIN) && wait_for_room(b, step))
        return false;
    step->ret = ngx_min(step->ret, 0);
    log_failure(b->socket, step);
    break_connection(b->socket);
    b->socket->out.owed -= *left;
    return true;
}

static void free_first(ngx_flexsc_socket_t *s)
{
    ngx_flexsc_batch_t *b = s->out.first;

    s->out.first = b->next;
    if (b->next)
        post_at_end_of_turn(s);
    if (b->timer) {
        if (b->timer->timer_set)
            ngx_del_timer(b->timer);
        ngx_free(b->timer);
    }
    if (b->size == USUAL_ROOM)
        ngx_flexsc_keep(&spares, b);
    else
        ngx_free(b);
}

static void on_batch_done(ngx_flexsc_call_t *call, long result)
{
    ngx_flexsc_batch_t *b = (ngx_flexsc_batch_t *)call;
    ngx_flexsc_socket_t *s = b->socket;
    bool awaited = false;

    for (; b->done < b->count && b->steps[b->done].ret != -ECANCELED; b->done++) {
        struct flexsc_step *step = &b->steps[b->done];

        /* libflexsc had no memory to post it. */
        if (step->ret == -ENOMEM && !call->event.executed)
            break;
        if (b->duties[b->done] == NGX_FLEXSC_AWAITED) {
            awaited = true;
            result = step->ret;
        } else if (b->duties[b->done] == NGX_FLEXSC_OWED) {
            if (!settle_debt(b, step))
                break;
        } else if (step->ret < 0) {
            log_failure(s, step);
        }
    }

    if (b->done < b->count)
        post_batch(b);
    else
        free_first(s);
    s->holds -= awaited;
    if (!s->connection)
        ngx_flexsc_reap(s);
    else if (awaited)
        ngx_flexsc_sent(s, result);
}
