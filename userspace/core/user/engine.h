/* SPDX-License-Identifier: MIT */
/*
 * The internals of the user engine. The owner makes each call itself, in a form that cannot wait. A
 * call that has to wait either parks in epoll or is made "elsewhere": by a helper thread if the
 * owner is a loop, and by the posting thread on its own kernel task if the owner is a carrier.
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
    /* A larger transfer than this would hold up the owner's other calls for too long. */
    LONGEST_TRANSFER = 256 << 10,
    /* Up to this size, copying a file to a socket costs less than sendfile() does. */
    LARGEST_COPY = 8 << 10,
    /*
     * The longest sleep while helpers run. A helper's wake-up is lost if the program has closed the
     * eventfd, and a signal that cancels a helper may be lost too.
     */
    HELPED_SLEEP_NS = 100 * NS_PER_MS,
};

/* Calls of one kind run together. The kinds run in this order, which a typical request follows. */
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
    HELD,    /* waits for the step before it to succeed */
    OUTSIDE, /* a receive that waits to be admitted to a batch */
    QUEUED,
    RUNNING,
    PARKED,
    HELPED, /* running on a helper thread */
};

/*
 * Selects one of a job's two list links, and has nothing to do with chains of calls. Each list is
 * circular, and is known by its first job.
 */
enum chain {
    IN_LINE, /* a queue of runnable jobs, or of those that wait */
    IN_AUDIT /* a list of presumed receives; see parking.c */
};

/* A job: the engine's own state for one entry. */
struct job {
    struct {
        struct job *next, *previous;
    } links[2];
    struct helper *helper;
    size_t done;          /* bytes that have been moved */
    int fd;               /* the descriptor on which it parks */
    uint16_t first, then; /* the entries of its chain's first step, and of its next */
    uint16_t events;      /* the epoll events that it waits for */
    uint16_t woken_by;    /* the events that ended its wait, until it has been tried */
    uint8_t state;
    uint8_t audit;       /* 1 + the index of its list in `presumed`, or 0 */
    bool takes : 1;      /* it consumes what it waits for, so the next in line may find nothing */
    bool has_waited : 1; /* it is known to be a call that blocks */
    bool is_presumed : 1;
    bool is_linked : 1;    /* a copy, as the entry may be reused before a cancellation is read */
    bool is_cancelled : 1; /* set in a chain's first step, for the whole chain */
};

/*
 * What the engine has seen of a descriptor, and the jobs that are parked on it. The program can
 * close the descriptor at any time, so the flags are only hints, which choose what to try first and
 * what to put off.
 */
struct watch {
    struct job *takers, *others;
    uint16_t interest;     /* the events that epoll has been asked for */
    uint8_t streak;        /* parked receives in a row that found a plain, blocking TCP socket */
    uint8_t unclaimed;     /* events in a row for which no call was waiting */
    bool is_signalled : 1; /* epoll has reported it since the last receive */
    bool is_drained : 1;
    bool is_no_socket : 1;
    bool is_regular : 1;
    bool lacks_nowait : 1;
    bool is_nonblocking : 1;
    bool is_unread : 1; /* it has not been read since this engine opened it */
};

/*
 * Whether calls of one kind have been found to sleep, as on a network file system. While they have,
 * the engine is "wary" of that kind, and makes its calls elsewhere.
 */
struct wariness {
    uint64_t until;     /* the time at which the owner tries them again */
    uint32_t suspicion; /* how many more groups of them to check for sleeps */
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
    bool is_wary; /* calls of the kind that is running must go elsewhere */
    uint64_t now; /* when the last group of calls on files began */
    size_t jobs_size;

    /* parking.c */
    struct watch *watches, no_watch;
    uint32_t nr_watches, nr_parked;
    int highest_fd;
    struct job *presumed[2];
    uint8_t newer;
    uint64_t next_audit;
    uint32_t distrust, last_distrust; /* receives until presuming resumes; the last total */

    /* doorbell.c */
    bool is_checked; /* the epoll descriptor is known to be ours in this turn */
    bool is_watched; /* another library's loop polls flexsc_fd() */
    bool lacks_pwait2;

    /* helpers.c */
    struct helper *finished, *spare;
    uint32_t nr_helped, nr_spare, nr_cancelling;
    uint64_t next_interruption;

    /* guard.c */
    int timer;
    bool has_timer, is_guarded;
    uint32_t hasty; /* how many of the next guard timers are to be short */

    /* files.c */
    uint64_t last_device;
    long last_type;

    /* sendfile.c */
    char copy[LARGEST_COPY];
};

/* What an attempt may return in place of its call's result. */
#define PARK LONG_MIN /* the job's fd, events and takes have been set */
#define ELSEWHERE (LONG_MIN + 1)
#define NO_BUFFER (LONG_MIN + 2)
#define SEND_BACK (LONG_MIN + 3)

/*
 * Tries a call without waiting. An attempt must change no list and no ring, so that the watchdog
 * can change them while the attempt is stuck.
 */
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
/* Takes any SIGPIPE or SIGXFSZ that a call has left pending, and returns its outcome bit. */
unsigned flexsc__take_signals(uint32_t nr, const uint64_t *args, long result, bool may_be_short);

/* sockets.c, files.c, sendfile.c and polls.c */
attempt flexsc__try_accept, flexsc__try_connect, flexsc__try_receive, flexsc__try_send;
attempt flexsc__try_read, flexsc__try_write, flexsc__try_sendfile;
attempt flexsc__try_fstat, flexsc__try_open, flexsc__try_lookup, flexsc__try_close;
attempt flexsc__try_poll, flexsc__try_epoll_wait;
/*
 * For a call that found no data or no room. Returns the call's result if the descriptor is
 * non-blocking, and otherwise PARK, or ELSEWHERE if its flags rule parking out.
 */
long flexsc__result_unless_blocking(struct job *job, int fd);
/*
 * Returns how many of `bytes` a blocking socket would take without waiting. The result is negative
 * for a file that is no socket, and for a datagram socket that may lack the room.
 */
long flexsc__room_in(int fd, size_t bytes);
/* Whether a send that has found no room may park. */
bool flexsc__may_wait_to_send(int fd);
bool flexsc__is_stream(int fd);
/*
 * Reads at `position`, or at the file's own position if that is -1. It fails where it would have to
 * wait for the disk.
 */
long flexsc__read_cached(struct flexsc__user *user, int fd, void *buffer, size_t size,
                         long position);
/* Sends a header together with the small file that its chain sends next, or yields ELSEWHERE. */
long flexsc__send_with_file(struct flexsc__user *user, struct job *job,
                            const struct flexsc_entry *entry);

/* jobs.c */
void flexsc__queue(struct flexsc__user *user, struct job *job);
void flexsc__finish_job(struct flexsc__user *user, struct job *job, long result, unsigned outcome);
/* Takes up to BATCH submissions from the ring. Returns false if there were none. */
bool flexsc__take_in(struct flexsc__user *user);
/* Queues up to BATCH of the receives that are in the state OUTSIDE. */
void flexsc__admit(struct flexsc__user *user);
void flexsc__run_jobs(struct flexsc__user *user);
void flexsc__cancel_all(struct flexsc__user *user);

/* parking.c */
/* Returns false if epoll cannot watch the descriptor. */
bool flexsc__park(struct flexsc__user *user, struct job *job);
void flexsc__unpark(struct flexsc__user *user, struct job *job);
/* Passes the event on to the next waiter, once a job that it woke has stopped waiting. */
void flexsc__wake_next(struct flexsc__user *user, struct job *job);
/* Whether the descriptor of a parked job has been closed under it. */
bool flexsc__has_lost_file(struct flexsc__user *user, const struct job *job);
bool flexsc__may_presume(struct flexsc__user *user, const struct watch *watch);
bool flexsc__is_trusted(const struct watch *watch);
/* Resets and returns the watch of a descriptor that has just been opened. */
struct watch *flexsc__renew_watch(struct flexsc__user *user, int fd);
void flexsc__grow_watches(struct flexsc__user *user);
/* Ends the waits on a descriptor that has just been closed. */
void flexsc__end_waits_on(struct flexsc__user *user, int fd);
/* Ends the waits on a descriptor that a helper closed, unless its number is in use again. */
void flexsc__end_waits_if_closed(struct flexsc__user *user, int fd);
/* Fails the old receives on a number that a call has just given out, and so had been closed. */
void flexsc__end_waits_from_before(struct flexsc__user *user, int fd);
void flexsc__note_event(struct flexsc__user *user, int fd, unsigned events);
void flexsc__audit(struct flexsc__user *user, uint64_t now);
/* Queues every parked job again, for when the program has closed the epoll descriptor. */
void flexsc__wake_all(struct flexsc__user *user);
void flexsc__free_watches(struct flexsc__user *user);

/* doorbell.c */
/* Creates the epoll descriptor, or checks that it is still ours. Returns false if there is none. */
bool flexsc__have_epoll(struct flexsc__user *user);
/* Waits for events or a wake-up. Returns 1 if another task woke the owner, -EINTR, or 0. */
int flexsc__gather(struct flexsc__user *user, uint64_t timeout_ns);
/*
 * Arranges for a wake-up to make flexsc_fd() readable while the owner is outside the engine. With
 * `ring`, it becomes readable at once.
 */
void flexsc__leave_doorbell_armed(struct flexsc__user *user, bool ring);
void flexsc__close_doorbell(struct flexsc__doorbell *doorbell);

/* helpers.c */
void flexsc__hand_off(struct flexsc__user *user, struct job *job);
void flexsc__interrupt_helper(struct flexsc__user *user, struct job *job);
void flexsc__repeat_interruptions(struct flexsc__user *user);
void flexsc__collect_helpers(struct flexsc__user *user);
void flexsc__end_helpers(struct flexsc__user *user);
void flexsc__free_helpers(struct flexsc__user *user);

/* guard.c */
/*
 * Makes a call that should not wait, but might, under a timer that interrupts it. Returns -EINTR if
 * the timer did. If no timer can be set, it returns ELSEWHERE and makes no call.
 */
long flexsc__make_guarded(struct flexsc__user *user, const struct flexsc__call *call);
/*
 * Like flexsc__make_guarded(), but with a short timer, for a connect(). That is expected to wait,
 * and goes on in the kernel after it has been interrupted.
 */
long flexsc__start_guarded(struct flexsc__user *user, const struct flexsc__call *call);
void flexsc__lower_guard(struct flexsc__user *user);
void flexsc__interrupt_task(pid_t tid);

#pragma GCC visibility pop

#endif
