// SPDX-License-Identifier: MIT
/* Waiting in epoll, where the kernel lends. A thread registers once it has a batch to gain by. */
#include <netinet/in.h>
#include <pthread.h>

#include "libc.h"
#include "loans.h"
#include "process.h"
#include "raw.h"

enum {
    FAILED_READS = 64,
    WAITS_BETWEEN_DRAFTS = 1024
};

__thread struct borrower *self;
static __thread struct {
    bool registering, gave_up;
    int polled_fd;
    unsigned failed_reads;
} thread __attribute__((tls_model("initial-exec")));
static pthread_key_t exit_key;
static atomic_bool has_started;

static void end_borrowing(void *unused)
{
    struct borrower *borrower = self;

    (void)unused;
    count_round();
    thread.gave_up = true;
    self = NULL;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    /* After a filter, the thread's exit ends the registration, with no call to forbid. */
    if (borrower->shared && !why_off)
        flexsc__core_close(&borrower->core);
    RAW(SYS_munmap, borrower, sizeof(*borrower));
}

/* Early, since the first keys are set without malloc(), and so may be in a signal's handler. */
__attribute__((constructor)) static void make_exit_key(void)
{
    pthread_key_create(&exit_key, end_borrowing);
}

static int register_thread(void)
{
    const struct flexsc_params params = {.flags = FLEXSC_REGISTER_LOANS, .pages = 1};

    if (!self) {
        struct borrower *borrower = flexsc__allocate(sizeof(*borrower));

        if (!borrower || RAW(SYS_madvise, borrower, sizeof(*borrower), MADV_WIPEONFORK))
            return -ENOMEM;
        self = borrower;
        pthread_setspecific(exit_key, borrower);
    }
    int error = flexsc__core_open(&self->core, &params);

    if (error)
        return error;
    struct flexsc_loans *shared =
        (void *)((char *)self->core.control + self->core.map_size - FLEXSC_LOANS_SIZE);

    shared->min_batch = settings.min_batch;
    shared->max_loans = settings.max_loans;
    shared->max_bytes = settings.ring_kb << 10;
    __atomic_store_n(&self->shared, shared, __ATOMIC_RELEASE);
    return 0;
}

static bool is_registered(void)
{
    return self && self->shared;
}

static void begin_borrowing(void)
{
    if (is_registered() || why_off || thread.gave_up || !settings.max_loans ||
        __atomic_exchange_n(&thread.registering, true, __ATOMIC_SEQ_CST))
        return;

    int error = is_registered() ? 0 : register_thread();

    /* A pool can have more threads than there is room for. The latecomers merely trap. */
    if (error) {
        thread.gave_up = true;
        if (!has_started)
            cannot_start(error);
    } else {
        has_started = true;
    }
    __atomic_store_n(&thread.registering, false, __ATOMIC_SEQ_CST);
}

void count_round(void)
{
    if (!is_registered())
        return;

    const struct flexsc_loans *shared = self->shared;

    totals.served += shared->calls - self->calls_counted;
    totals.exposed += shared->lent - self->lent_counted;
    totals.fallbacks += shared->recalled - self->recalled_counted;
    self->calls_counted = shared->calls;
    self->lent_counted = shared->lent;
    self->recalled_counted = shared->recalled;
}

static __attribute__((noinline)) void count_wait(int events)
{
    uint64_t waits = ++totals.waits;

    totals.events += events;
    if ((unsigned)events < settings.min_batch)
        totals.events_in_small_batches += events;
    count_round();
    if (!(waits & (waits - 1)) || waits % WAITS_BETWEEN_DRAFTS == 0)
        draft_stats();
}

static void before_wait(void)
{
    if (!settings.min_batch)
        begin_borrowing();
}

static int after_wait(int events)
{
    if (events >= (int)settings.min_batch && !is_registered())
        begin_borrowing();
    if (events >= 0 && settings.keeps_count)
        count_wait(events);
    return events;
}

EXPORT int epoll_wait(int fd, struct epoll_event *events, int room, int timeout_ms)
{
    before_wait();
    return after_wait(LIBC(epoll_wait)(fd, events, room, timeout_ms));
}

EXPORT int epoll_pwait(int fd, struct epoll_event *events, int room, int timeout_ms,
                       const sigset_t *mask)
{
    before_wait();
    return after_wait(LIBC(epoll_pwait)(fd, events, room, timeout_ms, mask));
}

EXPORT int epoll_pwait2(int fd, struct epoll_event *events, int room,
                        const struct timespec *timeout, const sigset_t *mask)
{
    before_wait();
    return after_wait(LIBC(epoll_pwait2)(fd, events, room, timeout, mask));
}

static bool is_tcp(int fd)
{
    socklen_t length = sizeof(int);
    int protocol = 0;

    RAW(SYS_getsockopt, fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &length);
    return protocol == IPPROTO_TCP;
}

void note_failed_read(int fd)
{
    thread.failed_reads = fd == thread.polled_fd ? thread.failed_reads + 1 : 1;
    thread.polled_fd = fd;
    if (thread.failed_reads % FAILED_READS || why_off || !is_tcp(fd))
        return;
    begin_borrowing();
    if (is_registered())
        RAW(FLEXSC_NR_WAIT, FLEXSC_WAIT_BORROW, fd, NULL);
}
