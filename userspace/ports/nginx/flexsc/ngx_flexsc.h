/* SPDX-License-Identifier: MIT */
/* What nginx's own files call. Each hook falls back to the ordinary call for what is not ours. */
#ifndef NGX_FLEXSC_H
#define NGX_FLEXSC_H

extern ngx_uint_t ngx_use_flexsc;

void ngx_flexsc_note_directive(ngx_conf_t *cf);

/* A worker that is shutting down waits for its calls, as it does for its timers. */
ngx_uint_t ngx_flexsc_busy(void);

/* In place of accept4(): the result of the call that has just completed. */
ngx_socket_t ngx_flexsc_accepted(ngx_sockaddr_t *address, socklen_t *length);

/* Whether the connection's writes are posted. */
ngx_uint_t ngx_flexsc_posts(const ngx_connection_t *c);
/* For a caller that cannot come back: files are opened by trapping, and more counts as written. */
void ngx_flexsc_set_hurried(ngx_connection_t *c, ngx_uint_t hurried);
void ngx_flexsc_set_send_timeout(ngx_connection_t *c, ngx_msec_t timeout);

/*
 * A small write counts as made at once, as if the socket had taken it. For a large one these post
 * a call and return NGX_AGAIN. After the write event, they return its result.
 */
ssize_t ngx_flexsc_writev(ngx_connection_t *c, ngx_iovec_t *vec);
ssize_t ngx_flexsc_sendfile(ngx_connection_t *c, ngx_buf_t *file, size_t size);

/* These succeed at once, and run in order with the socket's writes. A failure is logged. */
int ngx_flexsc_setsockopt(ngx_socket_t fd, int level, int name, const void *value,
                          socklen_t length);
int ngx_flexsc_shutdown(ngx_socket_t fd, int how);
int ngx_flexsc_close(ngx_socket_t fd);

/* Returns true if a call still uses the pool. The port then destroys it when the call ends. */
ngx_uint_t ngx_flexsc_keep_pool(ngx_connection_t *c, ngx_pool_t *pool);

/*
 * ngx_open_cached_file() in two halves. The file stays open for as long as the pool lives.
 * `resume` runs between them, unless the connection has been closed by then.
 */
typedef struct ngx_flexsc_file_s ngx_flexsc_file_t;

ngx_uint_t ngx_flexsc_can_open(const ngx_connection_t *c, ngx_open_file_cache_t *cache,
                               const ngx_open_file_info_t *of);
ngx_flexsc_file_t *ngx_flexsc_open(ngx_connection_t *c, ngx_pool_t *pool, u_char *path,
                                   void (*resume)(void *data), void *data);
ngx_int_t ngx_flexsc_opened(const ngx_flexsc_file_t *file, ngx_open_file_info_t *of);

#endif
