// SPDX-License-Identifier: MIT
/* What nginx writes to a socket, and the options that it sets, as calls in the socket's queue. */
#include "ngx_flexsc_internal.h"

#include <sys/epoll.h>
#include <sys/syscall.h>

/* A longer chain makes a short write, and nginx comes back with the rest. */
#define MAX_IOVECS 16
/* A body of 16 KB and its header. */
#define MAX_OWED ((size_t)17 * 1024)
/* About what a socket takes at once. */
#define MAX_OWED_IN_A_HURRY ((size_t)1024 * 1024)
#define MAX_OPTION 16

typedef struct {
    struct msghdr header;
    struct iovec iov[];
} message_t;

static void wake_writer(ngx_flexsc_socket_t *s, ngx_flexsc_stage_t stage)
{
    ngx_event_t *wev = s->connection->write;

    s->out.stage = stage;
    wev->ready = 1;
    wev->handler(wev);
}

void ngx_flexsc_sent(ngx_flexsc_socket_t *s, long result)
{
    if (result == -EAGAIN && s->out.woken) {
        wake_writer(s, NGX_FLEXSC_NO_DATA);
        return;
    }
    if (result == -EAGAIN) {
        if (s->out.watched ||
            ngx_flexsc_watch(s->connection, EPOLLIN | EPOLLOUT | EPOLLRDHUP) == NGX_OK) {
            s->out.watched = 1;
            s->out.stage = NGX_FLEXSC_FULL;
            return;
        }
        result = -ENOMEM;
    }
    s->out.result = result;
    wake_writer(s, NGX_FLEXSC_SENT);
}

void ngx_flexsc_writable(ngx_flexsc_socket_t *s)
{
    if (s->out.stage == NGX_FLEXSC_FULL)
        wake_writer(s, NGX_FLEXSC_NO_DATA);
    else
        s->out.woken = 1;
}

ngx_uint_t ngx_flexsc_posts(const ngx_connection_t *c)
{
    return ngx_flexsc_socket(c->fd) != NULL;
}

void ngx_flexsc_set_hurried(ngx_connection_t *c, ngx_uint_t hurried)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);

    if (s)
        s->out.hurried = hurried;
}

void ngx_flexsc_set_send_timeout(ngx_connection_t *c, ngx_msec_t timeout)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);

    if (s)
        s->out.timeout = timeout;
}

static bool may_owe(const ngx_flexsc_socket_t *s, size_t size)
{
    return s->out.owed + size <= (s->out.hurried ? MAX_OWED_IN_A_HURRY : MAX_OWED);
}

static ssize_t owe(ngx_flexsc_socket_t *s, size_t size)
{
    s->out.owed += size;
    return (ssize_t)size;
}

static ssize_t await(ngx_flexsc_socket_t *s)
{
    s->out.stage = NGX_FLEXSC_SENDING;
    s->out.woken = 0;
    s->holds++;
    return NGX_AGAIN;
}

/* nginx's chain has not moved since the call was posted, so the result is for its head. */
static ssize_t take_result(ngx_flexsc_socket_t *s, char *failure)
{
    if (s->out.stage != NGX_FLEXSC_SENT)
        return NGX_AGAIN;
    s->out.stage = NGX_FLEXSC_NO_DATA;
    if (s->out.result >= 0)
        return s->out.result;
    s->connection->write->error = 1;
    ngx_connection_error(s->connection, (ngx_err_t)-s->out.result, failure);
    return NGX_ERROR;
}

/* A copy, since nginx will use its buffers again at once. */
static ssize_t write_copy(ngx_flexsc_socket_t *s, const ngx_iovec_t *vec)
{
    void *copy = NULL;
    struct flexsc_step *step = ngx_flexsc_enqueue(s, SYS_sendto, NGX_FLEXSC_OWED, vec->size, &copy);

    if (!step)
        return NGX_ERROR;
    step->args[1] = (long)copy;
    step->args[2] = (long)vec->size;
    step->args[3] = MSG_DONTWAIT;
    for (ngx_uint_t i = 0; i < vec->count; i++)
        copy = ngx_cpymem(copy, vec->iovs[i].iov_base, vec->iovs[i].iov_len);
    return owe(s, vec->size);
}

static ssize_t write_in_place(ngx_flexsc_socket_t *s, const ngx_iovec_t *vec)
{
    size_t count = ngx_min(vec->count, MAX_IOVECS), bytes = count * sizeof(struct iovec);
    void *room = NULL;
    struct flexsc_step *step =
        ngx_flexsc_enqueue(s, SYS_sendmsg, NGX_FLEXSC_AWAITED, sizeof(message_t) + bytes, &room);
    message_t *message = room;

    if (!step)
        return NGX_ERROR;
    message->header = (struct msghdr){.msg_iov = message->iov, .msg_iovlen = count};
    ngx_memcpy(message->iov, vec->iovs, bytes);
    step->args[1] = (long)&message->header;
    step->args[2] = MSG_DONTWAIT;
    return await(s);
}

ssize_t ngx_flexsc_writev(ngx_connection_t *c, ngx_iovec_t *vec)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);

    if (s->out.stage != NGX_FLEXSC_NO_DATA)
        return take_result(s, "writev() failed");
    if (!vec->size)
        return 0;
    return may_owe(s, vec->size) ? write_copy(s, vec) : write_in_place(s, vec);
}

/* Behind the writes that still use it. */
void ngx_flexsc_close_file(ngx_flexsc_socket_t *s, ngx_fd_t fd)
{
    if (s->out.file == fd)
        s->out.file = NGX_INVALID_FILE;
    if (ngx_flexsc_enqueue_close(s, fd))
        return;
    /* Or they could send whichever file gets its number next. */
    shutdown(s->fd, SHUT_RDWR);
    close(fd);
}

static bool enqueue_sendfile(ngx_flexsc_socket_t *s, ngx_flexsc_duty_t duty, ngx_fd_t fd,
                             off_t from, size_t size)
{
    void *offset = NULL;
    struct flexsc_step *step = ngx_flexsc_enqueue(s, SYS_sendfile, duty, sizeof(from), &offset);

    if (!step)
        return false;
    *(off_t *)offset = from;
    step->flags = FLEXSC_STEP_DONT_WAIT;
    step->args[1] = fd;
    step->args[2] = (long)offset;
    step->args[3] = (long)size;
    return true;
}

/* nginx closes a file of its own as soon as it is done with it, so this sends from a duplicate. */
static ssize_t send_duplicate(ngx_flexsc_socket_t *s, const ngx_buf_t *file, size_t size)
{
    ngx_fd_t fd = fcntl(file->file->fd, F_DUPFD_CLOEXEC, 0);

    if (fd == NGX_INVALID_FILE)
        return NGX_ERROR;

    bool queued = enqueue_sendfile(s, NGX_FLEXSC_OWED, fd, file->file_pos, size);

    ngx_flexsc_close_file(s, fd);
    return queued ? owe(s, size) : NGX_ERROR;
}

ssize_t ngx_flexsc_sendfile(ngx_connection_t *c, ngx_buf_t *file, size_t size)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);

    if (s->out.stage != NGX_FLEXSC_NO_DATA) {
        ssize_t sent = take_result(s, "sendfile() failed");

        if (sent)
            return sent;
        ngx_log_error(NGX_LOG_ALERT, c->log, 0, "\"%s\" now ends before offset %O",
                      file->file->name.data, file->file_pos);
        return NGX_ERROR;
    }
    if (s->out.hurried && may_owe(s, size))
        return send_duplicate(s, file, size);

    bool owed = file->file->fd == s->out.file && may_owe(s, size);

    if (!enqueue_sendfile(s, owed ? NGX_FLEXSC_OWED : NGX_FLEXSC_AWAITED, file->file->fd,
                          file->file_pos, size))
        return NGX_ERROR;
    return owed ? owe(s, size) : await(s);
}

int ngx_flexsc_setsockopt(ngx_socket_t fd, int level, int name, const void *value, socklen_t length)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(fd);
    void *copy = NULL;

    if (!s || !length || length > MAX_OPTION)
        return setsockopt(fd, level, name, value, length);

    struct flexsc_step *step =
        ngx_flexsc_enqueue(s, SYS_setsockopt, NGX_FLEXSC_CONTROL, length, &copy);

    if (!step)
        return -1;
    ngx_memcpy(copy, value, length);
    step->args[1] = level;
    step->args[2] = name;
    step->args[3] = (long)copy;
    step->args[4] = length;
    return 0;
}

int ngx_flexsc_shutdown(ngx_socket_t fd, int how)
{
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(fd);

    if (!s)
        return shutdown(fd, how);

    struct flexsc_step *step = ngx_flexsc_enqueue(s, SYS_shutdown, NGX_FLEXSC_CONTROL, 0, NULL);

    if (!step)
        return -1;
    step->args[1] = how;
    return 0;
}
