/* SPDX-License-Identifier: MIT */
/* httpd-uring's ring: its options, its set-up and its provided buffers. */
#ifndef HTTPD_RING_H
#define HTTPD_RING_H

#include <liburing.h>
#include <stdbool.h>

enum {
    BUFFER_GROUP = 0
};

struct ring_options {
    bool multishot;   /* one receive lasts as long as its connection */
    bool direct;      /* sockets are in the ring's table */
    bool only_direct; /* and not also in the process's table, as sendfile needs */
    bool link;        /* read, send and what follows go as one chain */
    bool statx;       /* through the ring, in place of a trapping fstat */
    bool trap_files;  /* open, read and close of a file do not use the ring */
    bool napi;        /* poll the NIC before sleeping */
    int buffers;      /* how many a receive can pick from when data comes, or 0 */
    int sqpoll;       /* the core of a kernel thread that submits, or -1 */
    int entries;
};

extern struct io_uring ring;
extern struct ring_options options;

/* Takes the options off the front of the command line, or exits. */
void ring_read_options(int *argc, char ***argv);
void ring_set_up(void);

/* Makes room for `count` entries, since a submission in the middle of a chain would cut it. */
void ring_reserve(unsigned count);
/* Submits what is posted, and returns once there is a completion. */
void ring_turn(void);

const char *ring_buffer(unsigned id);
void ring_return_buffer(unsigned id);

#endif
