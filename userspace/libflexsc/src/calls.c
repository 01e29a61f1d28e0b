// SPDX-License-Identifier: MIT
/* Posting calls. */
#include <sys/syscall.h>

#include "loop.h"

static inline int post(struct flexsc_event *event, const struct flexsc__call *call)
{
    struct flexsc__loop *loop = flexsc__loop;
    int error = flexsc__check_idle(loop, event);

    if (error)
        return error;
    if (event)
        event->kind_ = FLEXSC__PLAIN;
    if (flexsc__has_room(loop)) {
        flexsc__note_posted(loop, event, flexsc__submit(&loop->core, call));
    } else {
        /* Passing a copy lets the usual path keep the call in registers. */
        struct flexsc__call waiting = *call;

        error = flexsc__backlog_add(loop, event, &waiting);
    }
    if (!event && !error)
        loop->nr_unwatched++;
    return error;
}

bool flexsc_pending(const struct flexsc_event *event)
{
    return event && event->state_ != FLEXSC__IDLE;
}

int flexsc_syscall(struct flexsc_event *event, long nr, long a0, long a1, long a2, long a3, long a4,
                   long a5)
{
    if (nr < 0 || nr > INT32_MAX)
        return -EINVAL;
    return post(event, &(struct flexsc__call){nr, {a0, a1, a2, a3, a4, a5}});
}

int flexsc_accept(struct flexsc_event *event, int fd, struct sockaddr *address, socklen_t *length)
{
    return post(event,
                &(struct flexsc__call){SYS_accept, {fd, (uintptr_t)address, (uintptr_t)length}});
}

int flexsc_accept4(struct flexsc_event *event, int fd, struct sockaddr *address, socklen_t *length,
                   int flags)
{
    return post(event, &(struct flexsc__call){SYS_accept4,
                                              {fd, (uintptr_t)address, (uintptr_t)length, flags}});
}

int flexsc_connect(struct flexsc_event *event, int fd, const struct sockaddr *address,
                   socklen_t length)
{
    return post(event, &(struct flexsc__call){SYS_connect, {fd, (uintptr_t)address, length}});
}

int flexsc_shutdown(struct flexsc_event *event, int fd, int how)
{
    return post(event, &(struct flexsc__call){SYS_shutdown, {fd, how}});
}

int flexsc_recv(struct flexsc_event *event, int fd, void *buffer, size_t size, int flags)
{
    return post(event, &(struct flexsc__call){SYS_recvfrom, {fd, (uintptr_t)buffer, size, flags}});
}

int flexsc_send(struct flexsc_event *event, int fd, const void *buffer, size_t size, int flags)
{
    return post(event, &(struct flexsc__call){SYS_sendto, {fd, (uintptr_t)buffer, size, flags}});
}

int flexsc_recvmsg(struct flexsc_event *event, int fd, struct msghdr *message, int flags)
{
    return post(event, &(struct flexsc__call){SYS_recvmsg, {fd, (uintptr_t)message, flags}});
}

int flexsc_sendmsg(struct flexsc_event *event, int fd, const struct msghdr *message, int flags)
{
    return post(event, &(struct flexsc__call){SYS_sendmsg, {fd, (uintptr_t)message, flags}});
}

int flexsc_sendfile(struct flexsc_event *event, int to, int from, off_t *offset, size_t size)
{
    return post(event, &(struct flexsc__call){SYS_sendfile, {to, from, (uintptr_t)offset, size}});
}

int flexsc_read(struct flexsc_event *event, int fd, void *buffer, size_t size)
{
    return post(event, &(struct flexsc__call){SYS_read, {fd, (uintptr_t)buffer, size}});
}

int flexsc_write(struct flexsc_event *event, int fd, const void *buffer, size_t size)
{
    return post(event, &(struct flexsc__call){SYS_write, {fd, (uintptr_t)buffer, size}});
}

int flexsc_readv(struct flexsc_event *event, int fd, const struct iovec *iov, int count)
{
    return post(event, &(struct flexsc__call){SYS_readv, {fd, (uintptr_t)iov, count}});
}

int flexsc_writev(struct flexsc_event *event, int fd, const struct iovec *iov, int count)
{
    return post(event, &(struct flexsc__call){SYS_writev, {fd, (uintptr_t)iov, count}});
}

int flexsc_pread(struct flexsc_event *event, int fd, void *buffer, size_t size, off_t offset)
{
    return post(event, &(struct flexsc__call){SYS_pread64, {fd, (uintptr_t)buffer, size, offset}});
}

int flexsc_pwrite(struct flexsc_event *event, int fd, const void *buffer, size_t size, off_t offset)
{
    return post(event, &(struct flexsc__call){SYS_pwrite64, {fd, (uintptr_t)buffer, size, offset}});
}

int flexsc_open(struct flexsc_event *event, const char *path, int flags, mode_t mode)
{
    return post(event, &(struct flexsc__call){SYS_open, {(uintptr_t)path, flags, mode}});
}

int flexsc_openat(struct flexsc_event *event, int dir, const char *path, int flags, mode_t mode)
{
    return post(event, &(struct flexsc__call){SYS_openat, {dir, (uintptr_t)path, flags, mode}});
}

int flexsc_close(struct flexsc_event *event, int fd)
{
    return post(event, &(struct flexsc__call){SYS_close, {fd}});
}

int flexsc_stat(struct flexsc_event *event, const char *path, struct stat *status)
{
    return post(event, &(struct flexsc__call){SYS_stat, {(uintptr_t)path, (uintptr_t)status}});
}

int flexsc_fstat(struct flexsc_event *event, int fd, struct stat *status)
{
    return post(event, &(struct flexsc__call){SYS_fstat, {fd, (uintptr_t)status}});
}

int flexsc_fsync(struct flexsc_event *event, int fd)
{
    return post(event, &(struct flexsc__call){SYS_fsync, {fd}});
}
