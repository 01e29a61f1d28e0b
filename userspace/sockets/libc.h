/* SPDX-License-Identifier: MIT */
/* The functions that ours hide. */
#ifndef SOCKETS_LIBC_H
#define SOCKETS_LIBC_H

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

// NOLINTNEXTLINE(bugprone-reserved-identifier): libc's name
int __vdprintf_chk(int fd, int flag, const char *format, va_list arguments);

// clang-format off
#define HIDDEN_FUNCTIONS(X) \
    X(_Fork) X(__vdprintf_chk) X(accept4) X(close) X(close_range) X(connect) X(dup) X(dup2) \
    X(dup3) X(epoll_create) X(epoll_create1) X(epoll_ctl) X(epoll_pwait) X(epoll_pwait2) \
    X(fcntl) X(fdopen) X(ioctl) X(listen) X(poll) X(popen) X(posix_spawn) X(posix_spawnp) \
    X(ppoll) X(prctl) X(preadv2) X(pselect) X(pwritev2) X(read) X(readv) X(recv) X(recvfrom) \
    X(recvmmsg) X(recvmsg) X(select) X(send) X(sendfile) X(sendmmsg) X(sendmsg) X(sendto) \
    X(setsockopt) X(shutdown) X(sigaction) X(signal) X(socket) X(splice) X(syscall) X(system) \
    X(sysv_signal) X(vdprintf) X(write) X(writev)
// clang-format on

struct libc {
#define DECLARE(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses): a name
    HIDDEN_FUNCTIONS(DECLARE)
#undef DECLARE
};

extern struct libc libc;

void find_libc(void);

/* Another library's constructor may call before ours has run. */
#define LIBC(name) (libc.name ? libc.name : (find_libc(), libc.name))

#endif
