/* SPDX-License-Identifier: MIT */
/* A route is the function that handles one kind of intercepted call. dispatch.c has the table. */
#ifndef THREADS_ROUTES_H
#define THREADS_ROUTES_H

#include <limits.h>

#include "thread.h"

#pragma GCC visibility push(hidden)

/* What entry.S saves of a call. */
struct frame {
    union {
        struct flexsc__call call;
        long result;
    };
    char *instruction; /* a `syscall` that makes this call natively */
    char *site;        /* the address just after libc's original `syscall` */
};

/* Besides a call's result, a route may return these. */
#define NATIVE LONG_MIN        /* make the call at home, by trapping */
#define RESTART (LONG_MIN + 1) /* deliver the held signal, then route the call again */

typedef long route(struct thread *thread, struct frame *frame);

route route_sigaction;                                                     /* actions.c */
route route_sleep;                                                         /* deadlines.c */
route route_rusage, route_itimer, route_timer, route_perf_event;           /* cputime.c */
route route_memory;                                                        /* dispatch.c */
route route_close;                                                         /* files.c */
route route_futex;                                                         /* futex.c */
route route_credentials, route_own_change, route_filter, route_scheduling; /* identity.c */
route route_all_stay, route_priority_inheritance;                          /* identity.c */
route route_clone, route_exit;                                             /* members.c */
route route_post, route_post_path, route_brief, route_timed_poll;          /* post.c */
route route_yield;                                                         /* queue.c */
route route_listen;                                                        /* report.c */
route route_signal_task;                                                   /* signals.c */
route route_mmap, route_munmap;                                            /* tls.c */

void dispatch(struct frame *frame);

/* Traps, on whichever kernel task this is. */
static inline long make(const struct flexsc__call *call)
{
    const uint64_t *args = call->args;

    return RAW(call->nr, args[0], args[1], args[2], args[3], args[4], args[5]);
}

#pragma GCC visibility pop

#endif
