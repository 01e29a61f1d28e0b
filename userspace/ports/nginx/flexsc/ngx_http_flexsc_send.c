// SPDX-License-Identifier: MIT
/*
 * Sending a reply in a round. nginx's filters are told that nothing could be written, as on a full
 * socket. The reply's bytes count as sent once the calls have returned, and nginx's own code sends
 * any that are left.
 */
#include "ngx_http_flexsc.h"

#include "ngx_flexsc_internal.h"

/* Returns NGX_ERROR if the connection has failed. nginx itself repeats any other failed step. */
static ngx_int_t take_result(ngx_flexsc_slot_t *slot, const struct flexsc_step *step)
{
    ngx_connection_t *c = slot->connection;
    ngx_http_request_t *r = c->data;

    if (step->nr == SYS_epoll_ctl) {
        c->read->active = step->ret == 0;
    } else if (step->nr == SYS_setsockopt) {
        if (step->ret == 0 && step->args[2] == TCP_CORK)
            c->tcp_nopush = NGX_TCP_NOPUSH_SET;
        else if (step->ret == 0)
            c->tcp_nodelay = NGX_TCP_NODELAY_UNSET;
    } else if (step->nr == SYS_shutdown) {
        /* The close that follows does the same, so a failure changes nothing. */
    } else if (step->ret >= 0) {
        c->sent += step->ret;
        r->out = ngx_chain_update_sent(r->out, step->ret);
    } else if (step->ret != -EAGAIN && step->ret != -EINTR && step->ret != -ECANCELED &&
               slot->event.executed) {
        c->error = c->write->error = 1;
        ngx_connection_error(c, (ngx_err_t)-step->ret,
                             step->nr == SYS_sendfile ? "sendfile() failed" : "writev() failed");
        return NGX_ERROR;
    }
    return NGX_OK;
}

static void on_sent(ngx_flexsc_slot_t *slot)
{
    ngx_connection_t *c = slot->connection;
    ngx_http_request_t *r = c->data;
    ngx_int_t status = NGX_OK;

    for (unsigned i = 0; i < slot->made && status == NGX_OK; i++)
        status = take_result(slot, &slot->steps[i]);
    if (!r->out)
        c->buffered &= ~NGX_HTTP_WRITE_BUFFERED;
    if (status == NGX_OK && (c->buffered || r->buffered))
        status = ngx_http_output_filter(r, NULL);
    if (status != NGX_AGAIN)
        slot->stage = NGX_FLEXSC_FINISHING;
    ngx_http_finalize_request(r, status);
    ngx_http_run_posted_requests(c);
}

static bool is_the_whole_rest(const ngx_chain_t *in, off_t limit)
{
    off_t size = 0;

    for (; in->next; in = in->next)
        size += ngx_buf_size(in->buf);
    size += ngx_buf_size(in->buf);
    return in->buf->last_buf && size <= (limit ? limit : NGX_MAX_INT32_VALUE);
}

static bool is_plain_file(const ngx_buf_t *buffer)
{
#if (NGX_THREADS || NGX_COMPAT)
    return buffer->in_file && !buffer->file->thread_handler;
#else
    return buffer->in_file;
#endif
}

/* These are the options that ngx_linux_sendfile_chain() sets for a header and a file. */
static bool add_cork(ngx_flexsc_slot_t *slot)
{
    const ngx_connection_t *c = slot->connection;

    if (c->tcp_nopush != NGX_TCP_NOPUSH_UNSET || c->tcp_nodelay == NGX_TCP_NODELAY_DISABLED)
        return false;
    if (c->tcp_nodelay == NGX_TCP_NODELAY_SET)
        ngx_flexsc_add_tcp_option(slot, TCP_NODELAY, 0);
    ngx_flexsc_add_tcp_option(slot, TCP_CORK, 1);
    return true;
}

static void add_memory(ngx_flexsc_slot_t *slot, const ngx_iovec_t *memory)
{
    struct flexsc_step *step =
        ngx_flexsc_add_step(slot, memory->count == 1 ? SYS_sendto : SYS_sendmsg);

    if (memory->count == 1) {
        step->args[1] = (long)memory->iovs->iov_base;
        step->args[2] = (long)memory->size;
    } else {
        slot->send.message = (struct msghdr){.msg_iov = memory->iovs, .msg_iovlen = memory->count};
        step->args[1] = (long)&slot->send.message;
    }
}

static void add_file(ngx_flexsc_slot_t *slot, const ngx_buf_t *file)
{
    struct flexsc_step *step = ngx_flexsc_add_step(slot, SYS_sendfile);

    slot->send.offset = file->file_pos;
    step->args[1] = file->file->fd;
    step->args[2] = (long)&slot->send.offset;
    step->args[3] = file->file_last - file->file_pos;
}

/* Whether ngx_http_finalize_connection() will close the socket, with nothing else to do first. */
static bool closes_at_once(const ngx_connection_t *c)
{
    const ngx_http_request_t *r = c->data;
    const ngx_http_core_loc_conf_t *conf = ngx_http_get_module_loc_conf(r, ngx_http_core_module);
    bool has_more_to_read = r->lingering_close || r->header_in->pos < r->header_in->last ||
                            c->read->ready || c->pipeline;

    return !r->keepalive && !conf->post_action.data &&
           (conf->lingering_close == NGX_HTTP_LINGERING_OFF ||
            (conf->lingering_close == NGX_HTTP_LINGERING_ON && !has_more_to_read));
}

/* Posts the buffers in memory that the reply begins with, and the file that follows them. */
static bool add_steps(ngx_flexsc_slot_t *slot, ngx_chain_t *in)
{
    const ngx_connection_t *c = slot->connection;
    const ngx_http_request_t *r = c->data;
    ngx_iovec_t memory = {.iovs = slot->send.iov, .nalloc = NGX_FLEXSC_IOVECS};
    const ngx_chain_t *rest = ngx_output_chain_to_iovec(&memory, in, NGX_MAX_SIZE_T_VALUE, c->log);

    if (rest == NGX_CHAIN_ERROR || (rest ? !is_plain_file(rest->buf) : !memory.count))
        return false;
    if (r->keepalive && !c->read->active && !c->write->active)
        ngx_flexsc_add_to_epoll(slot);
    bool is_corked = memory.count && rest && add_cork(slot);

    if (memory.count)
        add_memory(slot, &memory);
    if (rest)
        add_file(slot, rest->buf);
    /* A cork holds the reply until the close. Without one, a shutdown puts the FIN on its end. */
    if (ngx_flexsc_fuses && !is_corked && !(rest && rest->next) && closes_at_once(c))
        ngx_flexsc_add_step(slot, SYS_shutdown)->args[1] = SHUT_WR;
    slot->then = on_sent;
    return true;
}

ngx_chain_t *ngx_http_flexsc_hold(ngx_connection_t *c, ngx_chain_t *in, off_t limit)
{
    ngx_flexsc_slot_t *slot = ngx_flexsc_current;
    const ngx_http_request_t *r = c->data;

    if (slot->stage == NGX_FLEXSC_MAY_SEND && in && c->write->ready && r == r->main &&
        !r->limit_rate && !r->filter_finalize && is_the_whole_rest(in, limit) &&
        add_steps(slot, in))
        slot->stage = NGX_FLEXSC_HOLDING;
    return slot->stage == NGX_FLEXSC_HOLDING ? in : ngx_send_chain(c, in, limit);
}
