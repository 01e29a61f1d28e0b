/* SPDX-License-Identifier: MIT */
/* These tests run under flexsc-sockets. */
#ifndef TEST_SOCKETS_H
#define TEST_SOCKETS_H

#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "../support/test.h"

enum {
    RING = 16 << 10 /* the library's default */
};

struct pair {
    int ours; /* accepted */
    int peer; /* plain */
};

/* The library never hears of these. */
int plain_connect(int listener);
struct pair plain_pair(void);
/* Fails unless the kernel exposed `ours`. */
struct pair exposed_pair(void);

/* Connections that have fallen back since the test began. */
long fallbacks(void);
/* By this thread, in `body`. */
long traps_in(void (*body)(void));

void send_text(int fd, const char *text);
/* Waits for exactly that. */
void expect_text(int fd, const char *text);
/* A stream in which no stretch repeats. `from` is the offset in it. */
void fill(char *buffer, size_t from, size_t length);
void expect_stream(int fd, size_t from, size_t length);
/* Sends until it would block. Returns how much went. */
size_t stuff(int fd);
void await_events(int fd, short events);
void reset_by(int peer);

#endif
