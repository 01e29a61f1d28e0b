/* SPDX-License-Identifier: MIT */
/* These tests run under flexsc-sockets, with every socket that epoll reports on loan. */
#ifndef TEST_SOCKETS_H
#define TEST_SOCKETS_H

#include <pthread.h>
#include <sys/epoll.h>

#include "../support/network.h"

enum {
    ROOM = 4 << 10 /* the library's default */
};

struct pair {
    int ours;
    int peer; /* never on loan */
};

struct pair new_pair(void);
void report_by_epoll(int fd);
/* The same, but it fails unless the kernel lent the socket. */
void borrow(int fd);
/* The peer has sent "onetwo". Of that, "one" has been read from the loan, and "parent" written. */
void use_half(struct pair pair);
struct pair half_used_pair(void);
/* Sends the descriptor to this process through a socket, and returns its new number. */
int pass_to_self(int fd);

/* By this thread, in `body`. */
long traps_in(void (*body)(void));
/* Of one call, since the process began to count. */
long traps_of(long nr);

void send_text(int fd, const char *text);
/* Waits for exactly that. */
void expect_text(int fd, const char *text);
/* A stream in which no stretch repeats. `from` is the offset in it. */
void fill(char *buffer, size_t from, size_t length);
void expect_stream(int fd, size_t from, size_t length);
/* Sends, from loans while it can, until it would block. Returns how much went. */
size_t stuff(int fd);
void await_events(int fd, short events);

/* queries.c. These return -1 unless the connection is established. */
long bytes_written(int fd);
/* Of the socket at the other end from `peer`, which it finds by a look-up or in a list of all. */
long unread_by_diag(int peer, bool by_dump);

#endif
