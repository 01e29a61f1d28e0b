// SPDX-License-Identifier: MIT
/* Opening the file that a request names: open and fstat in one chain, and close when its pool goes.
 */
#include "ngx_flexsc_internal.h"

#include <sys/syscall.h>

struct ngx_flexsc_file_s {
    ngx_flexsc_call_t call;
    ngx_flexsc_socket_t *socket;
    void (*resume)(void *data);
    void *data;
    ngx_fd_t fd;
    ngx_err_t error;
    struct flexsc_step steps[2];
    ngx_file_info_t info;
};

/* These settings change how a file is opened, so nginx's own code opens it. */
ngx_uint_t ngx_flexsc_can_open(const ngx_connection_t *c, ngx_open_file_cache_t *cache,
                               const ngx_open_file_info_t *of)
{
    const ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);

    return s && !s->out.hurried && !cache && !of->read_ahead && !of->disable_symlinks &&
           of->directio == NGX_OPEN_FILE_DIRECTIO_OFF;
}

static void on_opened(ngx_flexsc_call_t *call, long result)
{
    ngx_flexsc_file_t *file = (ngx_flexsc_file_t *)call;
    ngx_flexsc_socket_t *s = file->socket;

    if (file->steps[0].ret >= 0)
        file->fd = s->out.file = (ngx_fd_t)file->steps[0].ret;
    file->error = result < 0 ? (ngx_err_t)-result : 0;
    s->holds--;
    if (s->connection)
        file->resume(file->data);
    else
        ngx_flexsc_reap(s);
}

static void close_file(void *data)
{
    const ngx_flexsc_file_t *file = data;

    if (file->fd != NGX_INVALID_FILE)
        ngx_flexsc_close_file(file->socket, file->fd);
}

ngx_flexsc_file_t *ngx_flexsc_open(ngx_connection_t *c, ngx_pool_t *pool, u_char *path,
                                   void (*resume)(void *data), void *data)
{
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(pool, sizeof(ngx_flexsc_file_t));

    if (!cleanup)
        return NULL;

    ngx_flexsc_file_t *file = cleanup->data;

    file->call = (ngx_flexsc_call_t){.handler = on_opened};
    file->socket = ngx_flexsc_socket(c->fd);
    file->resume = resume;
    file->data = data;
    file->fd = NGX_INVALID_FILE;
    file->steps[0] = (struct flexsc_step){.nr = SYS_openat,
                                          .flags = FLEXSC_STEP_FORWARD,
                                          .args = {AT_FDCWD, (long)path, O_RDONLY | O_NONBLOCK}};
    file->steps[1] = (struct flexsc_step){
        .nr = SYS_fstat, .flags = FLEXSC_STEP_TAKE(0), .args = {0, (long)&file->info}};
    cleanup->handler = close_file;
    file->socket->holds++;
    ngx_flexsc_post_chain(&file->call, file->steps, 2);
    return file;
}

ngx_int_t ngx_flexsc_opened(const ngx_flexsc_file_t *file, ngx_open_file_info_t *of)
{
    const ngx_file_info_t *info = &file->info;

    of->fd = file->fd;
    of->err = file->error;
    if (file->error) {
        of->failed = file->fd == NGX_INVALID_FILE ? ngx_open_file_n : ngx_fd_info_n;
        return NGX_ERROR;
    }
    of->size = ngx_file_size(info);
    of->mtime = ngx_file_mtime(info);
    of->is_dir = ngx_is_dir(info);
    of->is_file = ngx_is_file(info);
    return NGX_OK;
}
