// SPDX-License-Identifier: MIT
/* Accepting in a round. A connection that waited in the queue has sent its request by now. */
#include "ngx_flexsc_internal.h"

#include <netinet/tcp.h>

/* Under light load, measuring the queue at every turn would cost more than it finds. */
#define TURNS_OF_REST 16

/* Workers that share a socket each take their part of its queue. */
static ngx_uint_t share_of_queue(const ngx_listening_t *listening)
{
    const ngx_core_conf_t *core = (void *)ngx_get_conf(ngx_cycle->conf_ctx, ngx_core_module);
    struct tcp_info info;
    socklen_t length = sizeof(info);

    if (getsockopt(listening->fd, IPPROTO_TCP, TCP_INFO, &info, &length))
        return 0;
    /* For a listener, this field is the length of its queue. */
    return info.tcpi_unacked / (listening->reuseport ? 1 : ngx_max(core->worker_processes, 1));
}

/* Returns how many connections this turn should take. That is one unless `fewest` are waiting. */
ngx_uint_t ngx_flexsc_worth_accepting(const ngx_listening_t *listening,
                                      ngx_flexsc_listener_t *listener, ngx_uint_t fewest)
{
    if (listener->credit == 1)
        return 1;
    if (listener->rest) {
        listener->rest--;
        return 1;
    }

    ngx_uint_t queued = share_of_queue(listening);

    if (queued >= fewest)
        return ngx_min(queued, listener->credit);
    listener->rest = TURNS_OF_REST;
    return 1;
}

static void on_accepted(ngx_flexsc_slot_t *slot)
{
    ngx_event_t *listener = slot->event.data;
    unsigned deferred = listener->deferred_accept;

    slot->result = slot->event.ret;
    /* The listener is level-triggered, so a connection that is left is reported again. */
    if (slot->result == -EAGAIN || !slot->event.executed || (slot->result < 0 && !listener->active))
        return;
    slot->has_result = true;
    slot->fd = (ngx_socket_t)slot->result;
    slot->missed = slot->result >= 0;
    slot->stage = NGX_FLEXSC_MAY_READ;

    /* Pretend that the accept was deferred, so that nginx reads before it turns to epoll. */
    listener->deferred_accept = 1;
    ngx_event_accept(listener);
    listener->deferred_accept = deferred;
}

void ngx_flexsc_start_accept(ngx_flexsc_slot_t *slot)
{
    struct flexsc_step *step = ngx_flexsc_add_step(slot, SYS_accept4);

    slot->accept.length = sizeof(slot->accept.address);
    step->args[1] = (long)&slot->accept.address;
    step->args[2] = (long)&slot->accept.length;
    step->args[3] = SOCK_NONBLOCK;
    slot->then = on_accepted;
}

ngx_socket_t ngx_flexsc_accepted(ngx_sockaddr_t *address, socklen_t *length)
{
    ngx_flexsc_slot_t *slot = ngx_flexsc_current;
    /* With multi_accept, nginx calls this again, and then gets EAGAIN. */
    long result = slot->has_result ? slot->result : -EAGAIN;

    slot->has_result = false;
    if (result < 0) {
        ngx_set_socket_errno((int)-result);
        return -1;
    }
    *length = slot->accept.length;
    ngx_memcpy(address, &slot->accept.address, ngx_min(*length, sizeof(*address)));
    return (ngx_socket_t)result;
}
