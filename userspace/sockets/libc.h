/* SPDX-License-Identifier: MIT */
/* The functions that ours hide. */
#ifndef SOCKETS_LIBC_H
#define SOCKETS_LIBC_H

#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

// clang-format off
#define HIDDEN_FUNCTIONS(X) \
    X(_exit) X(epoll_pwait) X(epoll_pwait2) X(epoll_wait) X(listen) X(prctl) X(read) X(readv) \
    X(recv) X(recvfrom) X(recvmsg) X(send) X(sendmsg) X(sendto) X(syscall) X(write) X(writev)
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
