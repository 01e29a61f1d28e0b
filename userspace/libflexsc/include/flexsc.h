/* SPDX-License-Identifier: MIT */
/*
 * libflexsc: an event loop whose events are completed system calls. See libflexsc(7).
 *
 * Each thread has its own loop, and every function acts on the calling thread's. Functions return
 * a negative error number on failure.
 */
#ifndef FLEXSC_H
#define FLEXSC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FLEXSC_VERSION "0.4.0"
#define FLEXSC_VERSION_MAJOR 0
#define FLEXSC_VERSION_MINOR 4
#define FLEXSC_VERSION_PATCH 0
/* Whether this header is of version major.minor or later. It can be used in #if. */
#define FLEXSC_VERSION_AT_LEAST(major, minor) \
    (FLEXSC_VERSION_MAJOR > (major) ||        \
     (FLEXSC_VERSION_MAJOR == (major) && FLEXSC_VERSION_MINOR >= (minor)))

#pragma GCC visibility push(default)

/*
 * An event tracks one pending call at a time, and receives its result. Zero it before its first
 * use, and keep it valid until its handler has run.
 */
struct flexsc_event {
    void (*handler)(struct flexsc_event *event); /* runs on completion; may be NULL */
    void *data;                                  /* for the caller's own use */
    long ret;                                    /* the result, or a negative error number */
    bool cancelled;                              /* a cancellation or a timeout ended the call */
    bool executed;                               /* false if the call never began */

    /* Private. */
    uint8_t state_;
    unsigned kind_ : 2;
    unsigned steps_left_ : 6;
    uint32_t slot_;
    void *link_;
    void *extra_;
};

#define FLEXSC_MAX_STEPS 16

/* flexsc_step.flags */
#define FLEXSC_STEP_FORWARD (1U << 2)         /* later steps can take this one's result */
#define FLEXSC_STEP_DONT_WAIT (1U << 3)       /* sendfile returns rather than wait for room */
#define FLEXSC_STEP_TAKE(n) (((n) + 1U) << 5) /* args[n] becomes the last forwarded result */

/* One call of a chain. See flexsc_chain(3). */
struct flexsc_step {
    uint32_t nr;
    uint16_t flags;
    uint16_t entry_; /* private */
    long args[6];
    long ret; /* the result, or -ECANCELED if the chain ended before this step */
};

/* Where flexsc_recv_any() gets its buffers. */
struct flexsc_buffers {
    size_t size;                           /* of each buffer, in bytes */
    void *(*get)(void *data);              /* may return NULL, and is then called again later */
    void (*put)(void *buffer, void *data); /* takes back a buffer that got no data */
    void *data;                            /* passed to get and put */
};

/* A one-shot timer, whose handler runs in the loop. Zero it before its first use. */
struct flexsc_timer {
    void (*handler)(struct flexsc_timer *timer);
    void *data; /* for the caller's own use */

    /* Private. */
    uint64_t deadline_;
    size_t position_;
    void *reserved_;
};

/* flexsc_config.flags */
#define FLEXSC_CONFIG_NO_PARKING (1U << 0) /* run each call on a syscall thread */
#define FLEXSC_CONFIG_NO_SPIN (1U << 1)    /* a remote core sleeps as soon as it is idle */

/*
 * Settings for flexsc_init_with(). A field left at zero comes from the environment, or else has its
 * default. A remote core is a CPU that runs the calls while the thread goes on.
 */
struct flexsc_config {
    unsigned flags;
    unsigned pages;        /* the initial syscall pages, each for 64 calls in flight */
    unsigned spin_us;      /* how long the first remote core polls before it sleeps */
    unsigned nr_cores;     /* with 0, calls run on the thread's own CPU */
    const unsigned *cores; /* the remote cores' CPU numbers, the most preferred first */
    uint64_t reserved[4];  /* must be zero */
};

/* Create and destroy the thread's loop. The first two also set errno. See flexsc_init(3). */
int flexsc_init(void);
int flexsc_init_with(const struct flexsc_config *config);
int flexsc_fini(void);
/* Returns "kernel" or "user", or NULL if the thread has no loop. */
const char *flexsc_engine(void);

/* Runs the loop until no call or timer is left, or until flexsc_stop(). */
int flexsc_main_loop(void);
/* Waits for calls or timers, and runs their handlers. Returns 1 if more remain, and otherwise 0. */
int flexsc_run_once(void);
/* Starts the calls that have been posted, and runs no handler. */
int flexsc_flush(void);
void flexsc_stop(void);

/* These drive the calls from another library's event loop. See flexsc_fd(3). */
int flexsc_fd(void);
int flexsc_submit(void);
int flexsc_reap(void);
int flexsc_timeout_ms(void);

/*
 * Tells a server that can also trap whether its batches are large enough to post. `requests` is the
 * number that are ready in this turn. See flexsc_worth_posting(3).
 */
bool flexsc_worth_posting(unsigned requests, unsigned fewest);

/* Interrupts the event's call as a signal would. The handler still runs, exactly once. */
int flexsc_cancel(struct flexsc_event *event);
/* Gives the event's pending call a timeout. A call that this cuts short ends with -ETIMEDOUT. */
int flexsc_cancel_after(struct flexsc_event *event, uint64_t delay_ns);
/* Cancels each call that uses `fd` and has an event, and returns how many it found. */
int flexsc_cancel_fd(int fd);
bool flexsc_pending(const struct flexsc_event *event);

int flexsc_timer_start(struct flexsc_timer *timer, uint64_t delay_ns);
void flexsc_timer_stop(struct flexsc_timer *timer);

/*
 * Posting calls. With a NULL event the result is dropped. Whatever the arguments point to must
 * stay valid until the call completes.
 */
int flexsc_syscall(struct flexsc_event *event, long nr, long a0, long a1, long a2, long a3, long a4,
                   long a5);

/*
 * Posts calls that run in order, each only if the one before it succeeded in full. The handler runs
 * once, when the chain has ended.
 */
int flexsc_chain(struct flexsc_event *event, struct flexsc_step *steps, unsigned count);

/*
 * flexsc_recv_any() posts a receive that holds no buffer while it waits. Call flexsc_set_buffers()
 * once before it. If data came, flexsc_buffer() returns the buffer, which the handler then owns.
 */
int flexsc_set_buffers(const struct flexsc_buffers *buffers);
int flexsc_recv_any(struct flexsc_event *event, int fd, int flags);
void *flexsc_buffer(const struct flexsc_event *event);

int flexsc_accept(struct flexsc_event *event, int fd, struct sockaddr *address, socklen_t *length);
int flexsc_accept4(struct flexsc_event *event, int fd, struct sockaddr *address, socklen_t *length,
                   int flags);
int flexsc_connect(struct flexsc_event *event, int fd, const struct sockaddr *address,
                   socklen_t length);
int flexsc_shutdown(struct flexsc_event *event, int fd, int how);
int flexsc_recv(struct flexsc_event *event, int fd, void *buffer, size_t size, int flags);
int flexsc_send(struct flexsc_event *event, int fd, const void *buffer, size_t size, int flags);
int flexsc_recvmsg(struct flexsc_event *event, int fd, struct msghdr *message, int flags);
int flexsc_sendmsg(struct flexsc_event *event, int fd, const struct msghdr *message, int flags);
int flexsc_sendfile(struct flexsc_event *event, int to, int from, off_t *offset, size_t size);

int flexsc_read(struct flexsc_event *event, int fd, void *buffer, size_t size);
int flexsc_write(struct flexsc_event *event, int fd, const void *buffer, size_t size);
int flexsc_readv(struct flexsc_event *event, int fd, const struct iovec *iov, int count);
int flexsc_writev(struct flexsc_event *event, int fd, const struct iovec *iov, int count);
int flexsc_pread(struct flexsc_event *event, int fd, void *buffer, size_t size, off_t offset);
int flexsc_pwrite(struct flexsc_event *event, int fd, const void *buffer, size_t size,
                  off_t offset);

int flexsc_open(struct flexsc_event *event, const char *path, int flags, mode_t mode);
int flexsc_openat(struct flexsc_event *event, int dir, const char *path, int flags, mode_t mode);
int flexsc_close(struct flexsc_event *event, int fd);
int flexsc_stat(struct flexsc_event *event, const char *path, struct stat *status);
int flexsc_fstat(struct flexsc_event *event, int fd, struct stat *status);
int flexsc_fsync(struct flexsc_event *event, int fd);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
#endif
