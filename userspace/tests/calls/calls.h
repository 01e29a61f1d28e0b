/* SPDX-License-Identifier: MIT */
/*
 * The same as trapping: each row of a table is a call, made once by trapping and once by posting,
 * in two identical worlds. The results, the output and all that can be seen of the world must
 * match.
 *
 * A row is also made with each of its descriptors and pointers spoilt in turn.
 */
#ifndef CALLS_H
#define CALLS_H

#include <stdint.h>

#include "../support/posted.h"

/* Newer than Debian 12's headers. */
#ifndef SYS_cachestat
#define SYS_cachestat 451
#endif
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

/* The world's descriptors. */
enum {
    FIRST_FD = 100,
    FILE_FD = FIRST_FD, /* "file", which holds "0123456789" and the attribute user.a */
    OTHER_FD,           /* "other", which is empty */
    DIR_FD,             /* the working directory, which also has "dir" and "link" */
    PIPE_IN,            /* has data */
    PIPE_OUT,
    EMPTY_IN,
    EMPTY_OUT,
    UNIX_FD, /* a stream socket that has data */
    UNIX_PEER,
    UNBOUND_FD,
    BOUND_FD,
    LISTEN_FD, /* at "listener", with a connection waiting */
    EPOLL_FD,  /* watches PIPE_IN */
    TIMER_FD,
    INOTIFY_FD, /* watches "dir", as watch 1 */
    PID_FD,
    QUEUE_FD, /* this one and the System V objects only with IPC */
    TCP_FD,   /* these only with NET; the first and UDP_FD have data */
    TCP_PEER,
    TCP_LISTEN_FD,
    UDP_FD,
    UDP_PEER,
    FREE_FD,
    LAST_FD = FREE_FD,
};

/* Four mapped pages, of which the last is locked, then a hole. With IPC, segment 0 is at SEGMENT.
 */
#define PAGE 4096L
#define AREA 0x200000000000L
#define HOLE (AREA + 4 * PAGE)
#define SEGMENT (AREA + 16 * PAGE)

enum row_flags {
    /* It changes nothing, so both ways can share a world, with its IDs, inodes and times. */
    QUERY = 1 << 0,
    /* Its output differs from call to call. Only which words it writes is compared. */
    VARIES = 1 << 1,
    NET = 1 << 2,
    IPC = 1 << 3,
    CHILD = 1 << 4, /* the world has a child that exited with 3 */
    /* Stands for the process's own ID, as the first argument. */
    OWN_PID = 1 << 5,
};

struct row {
    const char *text;
    uint32_t nr;
    unsigned flags;
    int error; /* what the unspoilt call must fail with, or 0 */
    long args[FLEXSC_MAX_ARGS];
};

#define ROW_(flags, error, ...)                              \
    {                                                        \
#__VA_ARGS__, NUMBER_(__VA_ARGS__, 0), flags, error, \
            SIX_AFTER_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)     \
    }
#define GOOD(flags, ...) ROW_(flags, 0, __VA_ARGS__)
#define BAD(error, flags, ...) ROW_(flags, error, __VA_ARGS__)

/* Each ends with an empty row. */
extern const struct row file_rows[], socket_rows[], system_rows[];

/* Where calls put their output. It is filled with UNTOUCHED before each call. */
extern unsigned char out[1024];
#define UNTOUCHED 0xAA

/* Input that calls also write to. It is put back before each call, and compared after. */
#define IN_OUT __attribute__((section("in_out")))

/* world.c */
void make_world(unsigned flags);
void describe_world(FILE *to, unsigned flags);
extern pid_t world_child;

#endif
