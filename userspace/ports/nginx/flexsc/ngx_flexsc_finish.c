// SPDX-License-Identifier: MIT
/*
 * The calls that follow a reply: uncorking, and closing the file and the socket. nginx does nothing
 * with their results but log a failure, so it need not wait for them.
 */
#include "ngx_flexsc_internal.h"

static void on_finished(ngx_flexsc_slot_t *slot)
{
    for (const struct flexsc_step *step = slot->steps; step < slot->steps + slot->made; step++) {
        const long *args = step->args;
        long result = step->ret;

        /* A failure ends the chain, and the closes after it still have to be made. */
        if (result == -ECANCELED || (result < 0 && !slot->event.executed))
            result =
                syscall(step->nr, args[0], args[1], args[2], args[3], args[4]) ? -ngx_errno : 0;
        if (result < 0)
            ngx_log_error(NGX_LOG_ALERT, ngx_cycle->log, -result, "%s() failed on descriptor %l",
                          step->nr == SYS_close ? "close" : "setsockopt", args[0]);
    }
}

static ngx_flexsc_slot_t *finishing(void)
{
    ngx_flexsc_slot_t *slot = ngx_flexsc_current;

    return slot && slot->stage == NGX_FLEXSC_FINISHING && slot->count < NGX_FLEXSC_STEPS ? slot
                                                                                         : NULL;
}

void ngx_flexsc_add_tcp_option(ngx_flexsc_slot_t *slot, int name, int on)
{
    static const int values[] = {0, 1};
    struct flexsc_step *step = ngx_flexsc_add_step(slot, SYS_setsockopt);

    step->args[1] = IPPROTO_TCP;
    step->args[2] = name;
    step->args[3] = (long)&values[on];
    step->args[4] = sizeof(int);
}

int ngx_flexsc_set_tcp_option(ngx_socket_t fd, int name, int on)
{
    ngx_flexsc_slot_t *slot = finishing();

    /* The last step is kept for the socket's close, which must not overtake this one. */
    if (!slot || slot->fd != fd || slot->count > NGX_FLEXSC_STEPS - 2)
        return setsockopt(fd, IPPROTO_TCP, name, &on, sizeof(on));
    ngx_flexsc_add_tcp_option(slot, name, on);
    slot->then = on_finished;
    return 0;
}

static int post_close(ngx_flexsc_slot_t *slot, int fd)
{
    ngx_flexsc_add_step(slot, SYS_close)->args[0] = fd;
    slot->then = on_finished;
    return 0;
}

int ngx_flexsc_close_file(ngx_fd_t fd)
{
    ngx_flexsc_slot_t *slot = finishing();

    return slot && slot->count <= NGX_FLEXSC_STEPS - 2 ? post_close(slot, fd) : close(fd);
}

int ngx_flexsc_close_socket(ngx_socket_t fd)
{
    ngx_flexsc_slot_t *slot = finishing();

    return slot && slot->fd == fd ? post_close(slot, fd) : close(fd);
}
