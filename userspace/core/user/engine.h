/* SPDX-License-Identifier: MIT */
/*
 * The inside of the user engine. Its owner makes each call in a form that cannot wait. A call that
 * has to wait parks in epoll, or is made elsewhere: by a helper thread, or for a carrier at home.
 *
 * Nothing here may call libc.
 */
#ifndef FLEXSC_ENGINE_H
#define FLEXSC_ENGINE_H

#define FLEXSC_INSIDE_CORE
#include <limits.h>
#include <sys/epoll.h>

#include "clock.h"
#include "counters.h"
#include "sandbox.h"
#include "transfers.h"
#include "user.h"

#pragma GCC visibility push(hidden)

enum {
    /* The most calls that begin together. Their data has to stay in the cache until they end. */
    BATCH = 32,
    /* A transfer that is larger than this holds the core for too long. */
    LONGEST_TRANSFER = 256 << 10,
    /* Up to this, to copy a file costs less than to lend its pages to a socket. */
    LARGEST_COPY = 8 << 10,
    /* The program may have closed the bell, and a cancelling signal may have been lost. */
    HELPED_SLEEP_NS = 100 * NS_PER_MS,
};

/* Calls of one kind run together, and the kinds in this order, which is a request's. */
enum kind {
    UNLISTED,
    ACCEPTS,
    POLLS,
    RECEIVES,
    OPENS,
    LOOKUPS,
    STATS,
    READS,
    BRIEF,
    SENDS,
    SENDFILES,
    SHUTDOWNS,
    CLOSES,
    NR_KINDS
};

enum job_state {
    FINISHED,
    HELD,    /* until the step before it has succeeded */
    OUTSIDE, /* until there is room in a batch */
    QUEUED,
    RUNNING,
    PARKED,
    HELPED,
};

/* A job can be in two lists at once. Each is a ring, and is known by its first job. */
enum chain {
    IN_LINE,
    IN_AUDIT
};

/* The engine's side of an entry. */
struct job {
    struct {
        struct job *next, *previous;
    } links[2];
    struct helper *helper;
    size_t done;          /* bytes that have been moved */
    int fd;               /* on which it parks */
    uint16_t first, then; /* the entries of its chain's first step, and of its next */
    uint16_t events;      /* that it waits for */
    uint16_t woken_by;    /* the events that ended its wait, until it has been tried */
    uint8_t state;
    uint8_t audit;       /* 1 + its list among the presumed, or 0 */
    bool takes : 1;      /* what it waits for, so that the next in line may find nothing */
    bool has_waited : 1; /* it is known to be a call that blocks */
    bool is_presumed : 1;
    bool is_linked : 1; /* the entry may have been reused by the time that a cancellation is read */
    bool is_cancelled : 1; /* in a chain's first step, this stands for the chain */
};

/*
 * What has been seen of a descriptor. The program can close it at any time, so this only chooses
 * what to try first, and what to leave until later.
 */
struct watch {
    struct job *takers, *others;
    uint16_t interest;     /* the events that epoll has been asked for */
    uint8_t streak;        /* of parked receives that found it an ordinary, blocking TCP socket */
    uint8_t unclaimed;     /* events in a row for which no call was waiting */
    bool is_signalled : 1; /* since the last receive */
    bool is_drained : 1;
    bool is_no_socket : 1;
    bool is_regular : 1;
    bool lacks_nowait : 1;
    bool is_nonblocking : 1;
    bool is_unread : 1; /* since this engine opened it */
};

/* Whether calls of one kind have been found to sleep, as on a network's file system. */
struct wariness {
    uint64_t until;     /* they are made elsewhere */
    uint32_t suspicion; /* groups that are yet to be watched */
};

struct flexsc__user {
    struct flexsc__core *core;
    struct job *jobs;
    bool is_carrier;
    uint32_t attempts;
    uint32_t sq_head, cq_tail, buffers_head;
    uint32_t turns_since_poll;
    uint32_t kinds_queued;
    struct job *queues[NR_KINDS], *outside;
    struct wariness wariness[NR_KINDS];
    bool is_wary; /* of the kind that is running */
    uint64_t now; /* when the last group of calls on files began */
    size_t jobs_size;

    /* parking.c */
    struct watch *watches, no_watch;
    uint32_t nr_watches, nr_parked;
    int highest_fd;
    struct job *presumed[2];
    uint8_t newer;
    uint64_t next_audit;
    uint32_t distrust, last_distrust; /* receives that park only after every check */

    /* bell.c */
    bool is_checked; /* the epoll, in this turn */
    bool is_watched; /* by another loop */
    bool lacks_pwait2;

    /* helpers.c */
    struct helper *finished, *spare;
    uint32_t nr_helped, nr_spare, nr_cancelling;
    uint64_t next_interruption;

    /* guard.c */
    int timer;
    bool has_timer, is_guarded;
    uint32_t hasty; /* guards that are yet to be short */

    /* files.c */
    uint64_t last_device;
    long last_type;

    /* sendfile.c */
    char copy[LARGEST_COPY];
};

/* Besides a call's result, an attempt may yield these. */
#define PARK LONG_MIN /* the job's fd, events and takes have been set */
#define ELSEWHERE (LONG_MIN + 1)
#define NO_BUFFER (LONG_MIN + 2)
#define SEND_BACK (LONG_MIN + 3)

/* It changes no list and no ring, so that another task may do that while it is stuck. */
typedef long attempt(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry);

static inline struct flexsc_entry *entry_of(const struct flexsc__user *user, const struct job *job)
{
    return &user->core->entries[job - user->jobs];
}

static inline long make_entry(const struct flexsc_entry *entry)
{
    const __u64 *args = entry->args;

    return RAW(entry->nr, args[0], args[1], args[2], args[3], args[4], args[5]);
}

static inline const uint64_t *args_of(const struct flexsc_entry *entry)
{
    return (const uint64_t *)entry->args;
}

static inline struct watch *watch_of(struct flexsc__user *user, int fd)
{
    if ((uint32_t)fd < user->nr_watches)
        return &user->watches[fd];
    user->no_watch = (struct watch){0};
    return &user->no_watch;
}

static inline long park_on(struct job *job, int fd, unsigned events, bool takes)
{
    job->fd = fd;
    job->events = events;
    job->takes = takes;
    return PARK;
}

static inline void join(struct job **list, struct job *job, enum chain chain)
{
    struct job *first = *list ?: job, *last = *list ? first->links[chain].previous : job;

    job->links[chain].next = first;
    job->links[chain].previous = last;
    last->links[chain].next = first->links[chain].previous = job;
    *list = first;
}

static inline void leave(struct job **list, struct job *job, enum chain chain)
{
    struct job *next = job->links[chain].next, *previous = job->links[chain].previous;

    previous->links[chain].next = next;
    next->links[chain].previous = previous;
    if (*list == job)
        *list = next == job ? NULL : next;
}

/* kinds.c */
enum kind flexsc__kind_of(uint32_t nr);
attempt flexsc__attempt;
/* The outcome's bits for the signals that a call has left pending on this task. */
unsigned flexsc__take_signals(uint32_t nr, const uint64_t *args, long result, bool may_be_short);

/* sockets.c, files.c, sendfile.c and polls.c */
attempt flexsc__try_accept, flexsc__try_connect, flexsc__try_receive, flexsc__try_send;
attempt flexsc__try_read, flexsc__try_write, flexsc__try_sendfile;
attempt flexsc__try_fstat, flexsc__try_open, flexsc__try_lookup, flexsc__try_close;
attempt flexsc__try_poll, flexsc__try_epoll_wait;
/* For a call that found no data or no room: its result if it does not block, or else PARK. */
long flexsc__result_unless_blocking(struct job *job, int fd);
/* How much of `bytes` a blocking stream socket takes at once. It is negative for any other file. */
long flexsc__room_in(int fd, size_t bytes);
/* Whether a send that has found no room may park. */
bool flexsc__may_wait_to_send(int fd);
bool flexsc__is_stream(int fd);
/* Reads at `position`, or with -1 at the file's own. It fails where it would need the disk. */
long flexsc__read_cached(struct flexsc__user *user, int fd, void *buffer, size_t size,
                         long position);
/* Sends a header together with the small file that its chain sends next, or yields ELSEWHERE. */
long flexsc__send_with_file(struct flexsc__user *user, struct job *job,
                            const struct flexsc_entry *entry);

/* jobs.c */
void flexsc__queue(struct flexsc__user *user, struct job *job);
void flexsc__finish_job(struct flexsc__user *user, struct job *job, long result, unsigned outcome);
/* Starts up to a batch of what has been submitted. Returns false if there was nothing. */
bool flexsc__take_in(struct flexsc__user *user);
/* Starts up to a batch of the receives that are outside. */
void flexsc__admit(struct flexsc__user *user);
void flexsc__run_jobs(struct flexsc__user *user);
void flexsc__cancel_all(struct flexsc__user *user);

/* parking.c */
/* Returns false if epoll cannot watch the descriptor. */
bool flexsc__park(struct flexsc__user *user, struct job *job);
void flexsc__unpark(struct flexsc__user *user, struct job *job);
/* For a job that was woken, and waits no more. */
void flexsc__wake_next(struct flexsc__user *user, struct job *job);
/* Whether the descriptor of a parked job has been closed under it. */
bool flexsc__has_lost_file(struct flexsc__user *user, const struct job *job);
bool flexsc__may_presume(struct flexsc__user *user, const struct watch *watch);
bool flexsc__is_trusted(const struct watch *watch);
/* For a descriptor that has just been opened. */
struct watch *flexsc__renew_watch(struct flexsc__user *user, int fd);
void flexsc__grow_watches(struct flexsc__user *user);
/* For one that has been closed. */
void flexsc__end_waits_on(struct flexsc__user *user, int fd);
/* For one that was closed some time ago. */
void flexsc__end_waits_if_closed(struct flexsc__user *user, int fd);
/* For one that a call has just given out, and that was therefore closed. */
void flexsc__end_waits_from_before(struct flexsc__user *user, int fd);
void flexsc__note_event(struct flexsc__user *user, int fd, unsigned events);
void flexsc__audit(struct flexsc__user *user, uint64_t now);
/* For when the epoll has been lost. */
void flexsc__wake_all(struct flexsc__user *user);
void flexsc__free_watches(struct flexsc__user *user);

/* bell.c */
/* Makes the epoll, or checks that it is still the engine's. Returns false if there is none. */
bool flexsc__have_epoll(struct flexsc__user *user);
/* Waits for events or the bell. Returns 1 if the bell has rung, -EINTR, or 0. */
int flexsc__gather(struct flexsc__user *user, uint64_t timeout_ns);
/* Keeps flexsc_fd() true while the thread is outside the engine. */
void flexsc__leave_bell_armed(struct flexsc__user *user, bool ring);
void flexsc__close_bell(struct flexsc__bell *bell);

/* helpers.c */
void flexsc__hand_off(struct flexsc__user *user, struct job *job);
void flexsc__interrupt_helper(struct flexsc__user *user, struct job *job);
void flexsc__repeat_interruptions(struct flexsc__user *user);
void flexsc__collect_helpers(struct flexsc__user *user);
void flexsc__end_helpers(struct flexsc__user *user);
void flexsc__free_helpers(struct flexsc__user *user);

/* guard.c */
/* Makes a call that should not wait, but might. Yields -EINTR if it did, or else ELSEWHERE if no
 * timer can end the wait. */
long flexsc__make_guarded(struct flexsc__user *user, const struct flexsc__call *call);
/* The same, for one that is expected to wait, and goes on by itself when it is interrupted. */
long flexsc__start_guarded(struct flexsc__user *user, const struct flexsc__call *call);
void flexsc__lower_guard(struct flexsc__user *user);
void flexsc__interrupt_task(pid_t tid);

#pragma GCC visibility pop

#endif
