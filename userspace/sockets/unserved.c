// SPDX-License-Identifier: MIT
/* Functions that reach a socket without its rings, or give it a second name. Each falls back. */
#include <linux/seccomp.h>

#include "sockets.h"

EXPORT int checked_dprintf(int, int, const char *, ...) __asm__("__dprintf_chk");

/* dup2() closes its target. */
static void make_way(int from, int to)
{
    fall_back_fd(from);
    if (from == to || (kind_of(to) == PLAIN && to != LOAD(arena.fd)) ||
        RAW(SYS_fcntl, from, F_GETFD) < 0)
        return;
    LOCK_SCOPE;

    if (to && to == arena.fd) {
        long moved = RAW(SYS_fcntl, to, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

        if (moved < 0)
            retire();
        STORE(arena.fd, moved < 0 ? -1 : (int)moved);
    } else if (kind_of(to) != PLAIN) {
        forget(&descriptors[to]);
    }
}

EXPORT int dup(int fd)
{
    fall_back_fd(fd);
    return LIBC(dup)(fd);
}

EXPORT int dup2(int from, int to)
{
    make_way(from, to);
    return LIBC(dup2)(from, to);
}

EXPORT int dup3(int from, int to, int flags)
{
    make_way(from, to);
    return LIBC(dup3)(from, to, flags);
}

EXPORT FILE *fdopen(int fd, const char *mode)
{
    fall_back_fd(fd);
    return LIBC(fdopen)(fd, mode);
}

EXPORT int vdprintf(int fd, const char *format, va_list arguments)
{
    fall_back_fd(fd);
    return LIBC(vdprintf)(fd, format, arguments);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): libc's name
EXPORT int __vdprintf_chk(int fd, int flag, const char *format, va_list arguments)
{
    fall_back_fd(fd);
    return LIBC(__vdprintf_chk)(fd, flag, format, arguments);
}

EXPORT int dprintf(int fd, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int result = vdprintf(fd, format, arguments);

    va_end(arguments);
    return result;
}

int checked_dprintf(int fd, int flag, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int result = __vdprintf_chk(fd, flag, format, arguments);

    va_end(arguments);
    return result;
}

EXPORT int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags,
                    struct timespec *timeout)
{
    fall_back_fd(fd);
    return LIBC(recvmmsg)(fd, messages, count, flags, timeout);
}

EXPORT ssize_t splice(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t length,
                      unsigned flags)
{
    fall_back_fd(from);
    fall_back_fd(to);
    return LIBC(splice)(from, from_offset, to, to_offset, length, flags);
}

EXPORT ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    fall_back_fd(fd);
    return LIBC(preadv2)(fd, parts, count, offset, flags);
}
ALIAS(preadv64v2, preadv2);

EXPORT ssize_t pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    fall_back_fd(fd);
    return LIBC(pwritev2)(fd, parts, count, offset, flags);
}
ALIAS(pwritev64v2, pwritev2);

/* A filter is owed every call, so the kernel would stop the pump, and cut what was unsent. */
EXPORT int prctl(int option, ...)
{
    va_list list;
    long arguments[4];

    va_start(list, option);
    for (int i = 0; i < 4; i++)
        arguments[i] = va_arg(list, long);
    va_end(list);
    if (option == PR_SET_SECCOMP) {
        LOCK_SCOPE;
        retire();
    }
    return LIBC(prctl)(option, arguments[0], arguments[1], arguments[2], arguments[3]);
}

/* A program that makes these by number could do anything to a socket. */
static bool bypasses_rings(long number, long first)
{
    switch (number) {
    case SYS_seccomp:
        return first == SECCOMP_SET_MODE_STRICT || first == SECCOMP_SET_MODE_FILTER;
    case SYS_clone:
    case SYS_clone3:
    case SYS_fork:
    case SYS_io_setup:
    case SYS_io_uring_setup:
    case SYS_close_range:
    case SYS_dup2:
    case SYS_dup3:
    case SYS_epoll_ctl:
    case SYS_poll:
    case SYS_ppoll:
    case SYS_pselect6:
    case SYS_select:
    case SYS_splice:
        return true;
    case SYS_accept:
    case SYS_accept4:
    case SYS_close:
    case SYS_dup:
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2:
    case SYS_epoll_wait:
    case SYS_fcntl:
    case SYS_ioctl:
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmmsg:
    case SYS_recvmsg:
    case SYS_sendfile:
    case SYS_sendmmsg:
    case SYS_sendmsg:
    case SYS_sendto:
    case SYS_setsockopt:
    case SYS_shutdown:
    case SYS_write:
    case SYS_writev:
        return kind_of((int)first) != PLAIN;
    default:
        return false;
    }
}

EXPORT long syscall(long number, ...)
{
    va_list list;
    long a[6];

    va_start(list, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(list, long);
    va_end(list);
    if (!LOAD(arena.retired) && bypasses_rings(number, a[0])) {
        LOCK_SCOPE;
        retire();
    }
    return LIBC(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
