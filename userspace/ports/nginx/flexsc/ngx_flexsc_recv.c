// SPDX-License-Identifier: MIT
/* Reading the start of a request in a round, straight into nginx's own buffer. */
#include "ngx_flexsc_internal.h"

/* Adds the epoll_ctl() that ngx_handle_read_event() would make. Its success activates the event. */
void ngx_flexsc_add_to_epoll(ngx_flexsc_slot_t *slot)
{
    const ngx_connection_t *c = slot->connection;
    struct flexsc_step *step = ngx_flexsc_add_step(slot, SYS_epoll_ctl);

    slot->interest = (struct epoll_event){.events = EPOLLIN | EPOLLRDHUP | EPOLLET,
                                          .data.u64 = (uintptr_t)c | c->read->instance};
    step->args[0] = ngx_epoll_descriptor();
    step->args[1] = EPOLL_CTL_ADD;
    step->args[2] = slot->fd;
    step->args[3] = (long)&slot->interest;
}

static void run_handler(ngx_flexsc_slot_t *slot)
{
    ngx_connection_t *c = slot->connection;

    /* The handler undoes this if a request begins. */
    ngx_reusable_connection(c, 1);
    slot->missed = slot->result > 0;
    slot->stage = !slot->has_result  ? NGX_FLEXSC_NOTHING
                  : slot->result > 0 ? NGX_FLEXSC_MAY_SERVE
                                     : NGX_FLEXSC_FINISHING;
    /* As for a socket that epoll reports, the number of bytes available is unknown. */
    c->read->available = -1;
    c->read->handler(c->read);
}

static void on_added(ngx_flexsc_slot_t *slot)
{
    slot->connection->read->active = slot->event.ret == 0;
    run_handler(slot);
}

static void on_received(ngx_flexsc_slot_t *slot)
{
    slot->result = slot->event.ret;
    slot->has_result = slot->event.executed;
    if (slot->result == -EAGAIN && !slot->connection->read->active) {
        ngx_flexsc_add_to_epoll(slot);
        slot->then = on_added;
    } else {
        run_handler(slot);
    }
}

ngx_uint_t ngx_flexsc_posts_recv(ngx_connection_t *c, u_char *buffer, size_t size)
{
    ngx_flexsc_slot_t *slot = ngx_flexsc_slot_at(c->fd, NGX_FLEXSC_MAY_READ);

    if (!slot || c->recv != ngx_recv)
        return 0;

    struct flexsc_step *step = ngx_flexsc_add_step(slot, SYS_recvfrom);

    step->args[1] = (long)buffer;
    step->args[2] = (long)size;
    /* The socket never blocks, and saying so saves the user engine from asking. */
    step->args[3] = MSG_DONTWAIT;
    slot->connection = c;
    slot->number = c->number;
    slot->stage = NGX_FLEXSC_NOTHING;
    slot->then = on_received;
    /* Another request of the round could otherwise close this connection, and free its buffer. */
    ngx_reusable_connection(c, 0);
    return 1;
}

ssize_t ngx_flexsc_recv(ngx_connection_t *c, u_char *buffer, size_t size)
{
    ngx_flexsc_slot_t *slot = ngx_flexsc_current;

    if (!slot || slot->connection != c || !slot->has_result)
        return recv(c->fd, buffer, size, 0);
    slot->has_result = false;
    if (slot->result >= 0)
        return slot->result;
    ngx_set_socket_errno((int)-slot->result);
    return -1;
}
