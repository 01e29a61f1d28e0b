// SPDX-License-Identifier: MIT
/* Accepting. Each success posts two more calls, so a burst is taken in a few batches. */
#include "ngx_flexsc_internal.h"

#include <sys/syscall.h>

#define MAX_IN_FLIGHT 256

typedef struct {
    ngx_flexsc_call_t call;
    ngx_listening_t *listening;
    ngx_sockaddr_t address;
    socklen_t length;
} accepting_t;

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

    /* The listener's event is an edge, so go on until EAGAIN. */
    if (result == -EAGAIN || !is_accepting(listening))
        return;
    post_accept(listening);
    if (result >= 0 && in_flight < MAX_IN_FLIGHT)
        post_accept(listening);
}

void ngx_flexsc_listener_ready(ngx_connection_t *listener)
{
    if (listener->read->active)
        post_accept(listener->listening);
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
