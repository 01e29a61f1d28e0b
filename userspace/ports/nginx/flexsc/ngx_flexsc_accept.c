// SPDX-License-Identifier: MIT
/*
 * Accepting. Other processes need the listener non-blocking, so what waits for it is a chain of
 * poll and accept. Each success posts more accepts, so that a burst is taken in a few batches.
 */
#include "ngx_flexsc_internal.h"

#include <poll.h>
#include <sys/syscall.h>

#define MAX_IN_FLIGHT 256

typedef struct {
    ngx_flexsc_call_t call;
    ngx_listening_t *listening;
    socklen_t length;
    ngx_sockaddr_t address;
} accepting_t;

/* A listener's `data`, while it is active. */
typedef struct {
    accepting_t accepting;
    struct pollfd polled;
    struct flexsc_step steps[2];
} standing_t;

static ngx_flexsc_spares_t spares;
static ngx_uint_t in_flight;
static const accepting_t *completed;

static void on_accepted(ngx_flexsc_call_t *call, long result);

static void post_accept(ngx_listening_t *listening)
{
    accepting_t *accepting = ngx_flexsc_take(&spares, sizeof(*accepting));

    if (!accepting)
        return;
    accepting->call = (ngx_flexsc_call_t){.handler = on_accepted};
    accepting->listening = listening;
    accepting->length = sizeof(accepting->address);
    in_flight++;
    /* Without SOCK_NONBLOCK, so that reads park. */
    ngx_flexsc_post(&accepting->call, SYS_accept4, listening->fd, (long)&accepting->address,
                    (long)&accepting->length, 0, 0);
}

static bool is_accepting(const ngx_listening_t *listening)
{
    return listening->fd != -1 && listening->connection->read->active;
}

static void deliver(const accepting_t *accepting)
{
    ngx_listening_t *listening = accepting->listening;

    completed = accepting;
    if (is_accepting(listening)) {
        ngx_event_accept(listening->connection->read);
    } else if (accepting->call.event.ret >= 0) {
        /* The listener is gone, but no other worker can have this client now. */
        ngx_connection_t listener = {.fd = -1, .listening = listening};
        ngx_event_t event = {.data = &listener, .log = &listening->log};

        ngx_event_accept(&event);
    }
    completed = NULL;
}

static void on_accepted(ngx_flexsc_call_t *call, long result)
{
    accepting_t *accepting = (accepting_t *)call;
    ngx_listening_t *listening = accepting->listening;

    in_flight--;
    if (result != -EAGAIN)
        deliver(accepting);
    ngx_flexsc_keep(&spares, accepting);

    for (int i = 0; i < 2 && result >= 0 && in_flight < MAX_IN_FLIGHT; i++)
        if (is_accepting(listening))
            post_accept(listening);
}

static void post_standing(standing_t *standing)
{
    standing->accepting.length = sizeof(standing->accepting.address);
    ngx_flexsc_post_chain(&standing->accepting.call, standing->steps, 2);
}

static void on_standing_done(ngx_flexsc_call_t *call, long result)
{
    standing_t *standing = (standing_t *)call;
    ngx_listening_t *listening = standing->accepting.listening;

    if (result != -EAGAIN && !call->event.cancelled)
        deliver(&standing->accepting);
    if (!is_accepting(listening) || listening->connection->data != standing) {
        ngx_free(standing);
        return;
    }
    post_standing(standing);
    if (result >= 0 && in_flight < MAX_IN_FLIGHT)
        post_accept(listening);
}

ngx_int_t ngx_flexsc_listen(ngx_connection_t *c)
{
    standing_t *standing = ngx_alloc(sizeof(*standing), c->log);

    if (!standing)
        return NGX_ERROR;
    accepting_t *accepting = &standing->accepting;

    *standing = (standing_t){
        .accepting = {.call.handler = on_standing_done, .listening = c->listening},
        .polled = {.fd = c->fd, .events = POLLIN},
        .steps = {{.nr = SYS_poll, .args = {(long)&standing->polled, 1, -1}},
                  {.nr = SYS_accept4,
                   .args = {c->fd, (long)&accepting->address, (long)&accepting->length}}},
    };
    c->data = standing;
    post_standing(standing);
    return NGX_OK;
}

void ngx_flexsc_stop_listening(ngx_connection_t *c)
{
    standing_t *standing = c->data;

    c->data = NULL;
    flexsc_cancel(&standing->accepting.call.event);
}

ngx_socket_t ngx_flexsc_accepted(ngx_sockaddr_t *address, socklen_t *length)
{
    const accepting_t *accepting = completed;
    int result = accepting ? (int)accepting->call.event.ret : -EAGAIN;

    completed = NULL;
    if (result < 0) {
        ngx_set_socket_errno(-result);
        return -1;
    }
    ngx_memcpy(address, &accepting->address, ngx_min(accepting->length, sizeof(*address)));
    *length = accepting->length;
    return result;
}
