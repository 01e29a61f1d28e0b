// SPDX-License-Identifier: MIT
/* Which requests take the posted path, and opening their files. */
#include "ngx_http_flexsc.h"

#include "ngx_flexsc_internal.h"

/*
 * While its calls are in flight, a request overlaps with the others of its round. That has no
 * visible effect if it has no body, nothing else is under way for it, and no module holds anything
 * for it. A module that does, as limit_conn holds a count, has registered a cleanup handler.
 */
static bool qualifies(const ngx_http_request_t *r)
{
    const ngx_connection_t *c = r->connection;
    bool is_plain = r->http_version < NGX_HTTP_VERSION_20 && c->recv == ngx_recv &&
                    c->send_chain == ngx_send_chain;
    bool is_a_fetch = (r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD)) &&
                      r->headers_in.content_length_n <= 0 && !r->headers_in.chunked &&
                      !r->headers_in.expect;
    bool is_alone = r == r->main && !r->posted_requests && !r->postponed && !r->blocked;
    bool is_first_answer = !r->header_sent && !r->error_page && !r->filter_finalize &&
                           !r->post_action && !r->upstream && !c->buffered && !c->error;

    return is_plain && is_a_fetch && is_alone && is_first_answer && !r->cleanup &&
           !r->pool->cleanup;
}

static ngx_int_t await_steps(ngx_http_request_t *r, ngx_flexsc_slot_t *slot)
{
    slot->stage = NGX_FLEXSC_NOTHING;
    r->count++;
    return NGX_DONE;
}

static ngx_int_t run_handler(ngx_http_request_t *r, ngx_http_handler_pt handler,
                             ngx_flexsc_slot_t *slot)
{
    r->connection->send_chain = ngx_http_flexsc_hold;
    ngx_int_t status = handler(r);

    r->connection->send_chain = ngx_send_chain;
    if (slot->stage != NGX_FLEXSC_HOLDING) {
        slot->stage = NGX_FLEXSC_NOTHING;
        return slot->count ? await_steps(r, slot) : status;
    }
    if (status == NGX_AGAIN && !r->posted_requests && !r->postponed)
        return await_steps(r, slot);

    /* A filter has more to do for this request, so the reply goes out now. */
    slot->stage = NGX_FLEXSC_NOTHING;
    slot->count = 0;
    if (status == NGX_AGAIN)
        return ngx_http_output_filter(r, NULL);
    return ngx_http_write_filter(r, NULL) == NGX_ERROR ? NGX_ERROR : status;
}

ngx_int_t ngx_http_flexsc_serve(ngx_http_request_t *r, ngx_http_handler_pt handler)
{
    const ngx_connection_t *c = r->connection;
    ngx_flexsc_slot_t *slot = ngx_flexsc_slot_at(c->fd, NGX_FLEXSC_OPENED);

    if (slot)
        return run_handler(r, handler, slot);
    if (!ngx_use_flexsc || !qualifies(r))
        return handler(r);

    ngx_flexsc_note_qualified(c);
    slot = ngx_flexsc_slot_at(c->fd, NGX_FLEXSC_MAY_SERVE);
    if (!slot)
        return handler(r);
    slot->missed = false;
    slot->stage = NGX_FLEXSC_MAY_OPEN;
    return run_handler(r, handler, slot);
}

static void on_opened(ngx_flexsc_slot_t *slot)
{
    ngx_connection_t *c = slot->connection;

    if (slot->steps[0].ret >= 0)
        *slot->open.fd = (ngx_fd_t)slot->steps[0].ret;
    slot->result = slot->event.ret;
    slot->stage = NGX_FLEXSC_OPENED;
    ngx_http_core_run_phases(c->data);
    ngx_http_run_posted_requests(c);
}

static void close_file(void *data)
{
    const ngx_fd_t *fd = data;

    if (*fd != NGX_INVALID_FILE && ngx_flexsc_close_file(*fd) == NGX_FILE_ERROR)
        ngx_log_error(NGX_LOG_ALERT, ngx_cycle->log, ngx_errno, ngx_close_file_n " failed");
}

static ngx_int_t post_open(ngx_http_request_t *r, ngx_flexsc_slot_t *slot, const ngx_str_t *path)
{
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(r->pool, sizeof(ngx_fd_t));

    if (!cleanup)
        return NGX_ERROR;
    cleanup->handler = close_file;
    slot->open.fd = cleanup->data;
    *slot->open.fd = NGX_INVALID_FILE;

    *ngx_flexsc_add_step(slot, SYS_openat) =
        (struct flexsc_step){.nr = SYS_openat,
                             .flags = FLEXSC_STEP_FORWARD,
                             .args = {AT_FDCWD, (long)path->data, O_RDONLY | O_NONBLOCK}};
    *ngx_flexsc_add_step(slot, SYS_fstat) = (struct flexsc_step){
        .nr = SYS_fstat, .flags = FLEXSC_STEP_TAKE(0), .args = {0, (long)&slot->open.info}};
    slot->then = on_opened;
    return NGX_DONE;
}

static ngx_int_t take_file(const ngx_flexsc_slot_t *slot, ngx_open_file_info_t *of)
{
    const ngx_file_info_t *info = &slot->open.info;

    of->fd = *slot->open.fd;
    if (slot->result < 0) {
        of->err = (ngx_err_t)-slot->result;
        of->failed = of->fd == NGX_INVALID_FILE ? ngx_open_file_n : ngx_fd_info_n;
        return NGX_ERROR;
    }
    of->size = ngx_file_size(info);
    of->mtime = ngx_file_mtime(info);
    of->is_dir = ngx_is_dir(info);
    of->is_file = ngx_is_file(info);
    return NGX_OK;
}

static bool is_plain_open(const ngx_open_file_cache_t *cache, const ngx_open_file_info_t *of)
{
    return !cache && !of->read_ahead && !of->disable_symlinks &&
           of->directio == NGX_OPEN_FILE_DIRECTIO_OFF;
}

ngx_int_t ngx_http_flexsc_open(ngx_http_request_t *r, ngx_open_file_cache_t *cache, ngx_str_t *path,
                               ngx_open_file_info_t *of)
{
    ngx_flexsc_slot_t *slot;

    if ((slot = ngx_flexsc_slot_at(r->connection->fd, NGX_FLEXSC_OPENED))) {
        slot->stage = NGX_FLEXSC_MAY_SEND;
        if (slot->event.executed)
            return take_file(slot, of);
    } else if ((slot = ngx_flexsc_slot_at(r->connection->fd, NGX_FLEXSC_MAY_OPEN))) {
        slot->stage = NGX_FLEXSC_MAY_SEND;
        if (is_plain_open(cache, of))
            return post_open(r, slot, path);
    }
    return ngx_open_cached_file(cache, path, of, r->pool);
}
