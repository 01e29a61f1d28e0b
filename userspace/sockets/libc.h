/* SPDX-License-Identifier: MIT */
/* libc's versions of the functions that this library interposes. */
#ifndef SOCKETS_LIBC_H
#define SOCKETS_LIBC_H

#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

/* _FORTIFY_SOURCE calls these. libc's versions trap without going through read() or recv(). */
// NOLINTBEGIN(bugprone-reserved-identifier): libc's names
EXPORT ssize_t __read_chk(int fd, void *buffer, size_t length, size_t size);
EXPORT ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t size, int flags);
// NOLINTEND(bugprone-reserved-identifier)

// clang-format off
#define LOAN_FUNCTIONS(X) \
    X(__read_chk) X(__recv_chk) X(epoll_pwait) X(epoll_pwait2) X(epoll_wait) X(read) X(readv) \
    X(recv) X(recvfrom) X(recvmsg) X(send) X(sendmsg) X(sendto) X(write) X(writev)
#define HIDDEN_FUNCTIONS(X) LOAN_FUNCTIONS(X) X(_exit) X(listen) X(prctl) X(syscall)
// clang-format on

struct libc {
#define DECLARE(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses): a name
    HIDDEN_FUNCTIONS(DECLARE)
#undef DECLARE
};

extern struct libc libc;

void find_libc(void);
/* Returns false if another library, such as one for coroutines, would miss the served calls. */
bool loans_bypass_only_libc(void);

/* Looks the function up if need be, since another library's constructor may run before ours. */
#define LIBC(name) (libc.name ? libc.name : (find_libc(), libc.name))

#endif
