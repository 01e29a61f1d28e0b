/* SPDX-License-Identifier: MIT */
/* What nginx's static module calls. */
#ifndef NGX_HTTP_FLEXSC_H
#define NGX_HTTP_FLEXSC_H

#include <ngx_config.h>

#include <ngx_core.h>
#include <ngx_http.h>

/* Runs the static module's handler, on the posted path if the request qualifies for it. */
ngx_int_t ngx_http_flexsc_serve(ngx_http_request_t *r, ngx_http_handler_pt handler);

/*
 * This stands in for ngx_open_cached_file(). If it returns NGX_DONE, the call has been posted and
 * the handler has to return that. It runs again, and this time gets the result.
 */
ngx_int_t ngx_http_flexsc_open(ngx_http_request_t *r, ngx_open_file_cache_t *cache, ngx_str_t *path,
                               ngx_open_file_info_t *of);

/* Replaces the connection's send_chain() while the handler runs. See ngx_http_flexsc_send.c. */
ngx_chain_t *ngx_http_flexsc_hold(ngx_connection_t *c, ngx_chain_t *in, off_t limit);

#endif
