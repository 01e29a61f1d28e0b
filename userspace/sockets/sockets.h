/* SPDX-License-Identifier: MIT */
/*
 * The library behind flexsc-sockets. It stands in for libc's socket functions, and answers them
 * from rings that a syscall thread fills and empties. What the rings cannot do has one remedy,
 * fall_back(), after which the socket is an ordinary one.
 *
 * Unless it says otherwise, a function here needs the lock.
 */
#ifndef SOCKETS_H
#define SOCKETS_H

#include <limits.h>
#include <linux/flexsc_sockets.h>
#include <sys/queue.h>

#include "config.h"
#include "libc.h"
#include "raw.h"

#define EXPORT __attribute__((visibility("default")))
/* A second name for one of our functions, as libc has. */
#define ALIAS(name, target) EXPORT __typeof__(name)(name) __attribute__((alias(#target)))

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define EXCHANGE(place, value) __atomic_exchange_n(&(place), value, __ATOMIC_SEQ_CST)

/* Beside results and negative error numbers: libc has to make this call. */
#define UNSERVED LONG_MIN
#define ANSWER(ours, libcs)                                    \
    ({                                                         \
        long answer_ = (ours);                                 \
        answer_ == UNSERVED ? (long)(libcs) : report(answer_); \
    })

static inline long report(long result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

enum {
    MAX_DESCRIPTORS = 1 << 16 /* higher ones are plain */
};

enum kind {
    PLAIN,
    PRIVATE, /* a plain TCP socket with no other name, so that it could be exposed */
    EPOLL,
    /* From here on, the library answers for the descriptor. */
    CONNECTION,
    LISTENER,
    LEFTOVERS, /* a plain listener, with connections that were accepted ahead */
    CLOSING,   /* closed, but the pump has yet to get to it */
};

/* A socket's place in an epoll. A socket that is in two is plain. */
struct interest {
    struct descriptor *epoll;
    struct epoll_event event;
    bool in_kernel;
    bool disarmed; /* by EPOLLONESHOT */
    bool queued;
    TAILQ_ENTRY(descriptor) link;
};

struct descriptor {
    uint8_t kind;
    bool nonblocking;
    bool barred;     /* from being exposed */
    uint32_t serial; /* tells a sleeper that the number has been reused */
    uint32_t slot;
    struct interest interest;
    union {
        uint32_t generation; /* of the slot, while CLOSING */
        struct {
            const struct thread *acceptor;
            int accept_flags;
            uint8_t first_left, nr_left;
            struct flexsc_accepted *left;
        };
        struct {
            TAILQ_HEAD(, descriptor) ready;
            uint32_t nr_ready;
            uint32_t kernel_waiters; /* which would not see an exposed socket */
            bool kernel_first;
        };
    };
};

struct thread {
    unsigned depth; /* of the lock */
    uint64_t deferred_signals;
    /* A handler has run since the call began: any, and one without SA_RESTART. */
    volatile bool signalled, interrupted;
    struct flexsc_arena_wait sleep;
    struct flexsc__core core; /* if this thread has posted the pump */
};

struct arena {
    struct flexsc_arena_control *control; /* NULL until it is opened */
    struct flexsc_slot *slots;
    uint32_t *dirty, *events;
    uint8_t *rings;
    struct descriptor **users; /* of each slot */
    uint32_t ring_bytes, queue_mask;
    uint32_t dirty_tail, event_head;
    uint32_t sleepers;
    int fd;
    int pump_cpu; /* or -1, if it shares the program's */
    bool retired;
};

struct totals {
    uint64_t served, waits, exposed, fallbacks;
};

struct settings {
    uint32_t slots, ring_kb;
    struct flexsc_params params;
    uint32_t cores[FLEXSC__MAX_CORES];
};

extern __thread struct thread self __attribute__((tls_model("initial-exec")));
extern struct descriptor descriptors[MAX_DESCRIPTORS];
extern int nr_descriptors; /* none from here on has been used */
extern struct arena arena;
extern struct totals totals;
extern struct settings settings;

/* Needs no lock, so that other descriptors cost almost nothing. */
static inline enum kind kind_of(int fd)
{
    return (unsigned)fd < MAX_DESCRIPTORS ? LOAD(descriptors[fd].kind) : PLAIN;
}

static inline int fd_of(const struct descriptor *descriptor)
{
    return (int)(descriptor - descriptors);
}

static inline struct flexsc_slot *slot_of(const struct descriptor *descriptor)
{
    return &arena.slots[descriptor->slot];
}

/* The send ring follows it. */
static inline uint8_t *receive_ring(const struct descriptor *descriptor)
{
    return arena.rings + 2UL * descriptor->slot * arena.ring_bytes;
}

static inline long served(long result)
{
    totals.served++;
    return result;
}

/* lock.c. The lock nests, and holds signal handlers back. */
void lock(void);
void unlock(void);

static inline void unlock_scope(const bool *unused)
{
    (void)unused;
    unlock();
}

#define LOCK_SCOPE __attribute__((cleanup(unlock_scope), unused)) bool locked_ = (lock(), true)

/* arena.c */
bool open_arena(void);
void forget_arena(void);
void restart_pump(void);
long arena_call(unsigned long command, unsigned long argument);
void ring_doorbell(uint32_t slot);
void take_events(void);

/* sleep.c */
#define NO_DEADLINE (-1)

struct waiter {
    int64_t deadline_ns;
    const sigset_t *mask;
    bool restarts; /* under SA_RESTART, as a read does and a poll does not */
    uint32_t sequence;
};

/* A timeout as poll() takes it. */
#define FROM_MS(ms) ((ms) < 0 ? NULL : &(struct timespec){(ms) / 1000, (ms) % 1000 * 1000000L})

bool is_valid(const struct timespec *timeout);
int64_t now_ns(void);
/* `timeout` is relative, or NULL. */
struct waiter new_waiter(const struct timespec *timeout, const sigset_t *mask, bool restarts);
/* Returns `left`, or NULL if there is no deadline. */
struct timespec *time_left(const struct waiter *waiter, struct timespec *left);
/* Comes before each look at the rings, so that doze() misses nothing. */
void prepare(struct waiter *waiter);
/* Lets go of the lock meanwhile. Returns 0 to look again, -EINTR or -ETIMEDOUT. */
int doze(const struct waiter *waiter, const struct pollfd *others, nfds_t nr_others);
/* After a change that the kernel knows nothing of. */
void wake_sleepers(void);

/* descriptors.c */
/* Brings the descriptor up to date with the kernel. `fd` must be in the table. */
struct descriptor *look_up(int fd);
/* For a new descriptor. Returns NULL if it has to be plain. */
struct descriptor *adopt(int fd, enum kind kind);
void attach(struct descriptor *descriptor, enum kind kind, uint32_t slot);
/* `kind` is what the kernel will find it to be. */
bool expose(struct descriptor *descriptor, enum kind kind, int accept_flags);
void detach(struct descriptor *descriptor);
/* Makes it PRIVATE or, if it is barred, PLAIN. */
void return_to_kernel(struct descriptor *descriptor);
void fall_back(struct descriptor *descriptor);
/* Takes the lock if it has to. */
void fall_back_fd(int fd);
/* Epolls stay. */
void fall_back_on_sockets(void);
/* Falls back for good. */
void retire(void);
/* For a descriptor that the kernel is about to close. */
void forget(struct descriptor *descriptor);
/* Which of the `wanted` poll events hold, for a descriptor that the library answers for. */
uint32_t readiness(struct descriptor *descriptor, uint32_t wanted);

/* stream.c. The first three take the lock themselves. */
long receive(int fd, const struct iovec *parts, size_t count, int flags);
long transmit(int fd, const struct iovec *parts, size_t count, int flags);
long transmit_file(int fd, int file, off_t *offset, size_t length);
uint32_t unread_bytes(const struct descriptor *connection);
uint32_t stream_readiness(struct descriptor *connection, uint32_t wanted);

/* accept.c */
/* A listener that two threads wait on falls back, as one of them may be waiting in the kernel. */
void use_listener(struct descriptor *listener);
void stop_accepting(struct descriptor *listener);
void close_leftovers(struct descriptor *listener);

/* epoll.c */
void queue_if_wanted(struct descriptor *socket);
/* Moves the socket's interest out of the kernel's epoll. Fails if a waiter would miss it. */
bool take_interest(struct descriptor *socket);
void return_interest(struct descriptor *socket);
void drop_interest(struct descriptor *socket);

/* process.c */
/* Says once why the rings are not used, or exits if they are required. */
void cannot_start(const char *what, int error);

#endif
