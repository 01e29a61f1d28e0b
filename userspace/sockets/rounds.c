// SPDX-License-Identifier: MIT
/*
 * Waiting in epoll, where the kernel lends sockets. A round runs from one wait to the next. A
 * thread registers for loans once a wait returns enough events to be worth it.
 */
#include <netinet/in.h>

#include "filters.h"
#include "libc.h"
#include "loans.h"
#include "offers.h"
#include "process.h"
#include "raw.h"
#include "tally.h"

enum {
    FAILED_READS = 64
};

static __thread struct {
    int fd;
    unsigned failed_reads;
} polled __attribute__((tls_model("initial-exec")));

static inline void count_wait(const struct epoll_event *events, int count)
{
    struct totals *totals = &own_tally()->totals;
    uint64_t readable = 0;

    for (int i = 0; i < count; i++)
        readable += !!(events[i].events & EPOLLIN);
    totals->counts.waits++;
    totals->events += readable;
    if ((unsigned)count < settings.min_batch)
        totals->events_in_small_batches += readable;
    if (readable && !has_had_events)
        has_had_events = true;
    if (self.shared)
        count_round();
}

/* Statistics are updated before a wait, when the round is complete and a long sleep may follow. */
static inline void before_wait(int call, int epoll, long timeout)
{
    struct tally *tally = own_tally();
    uint64_t events = tally->totals.events;

    /* A server with one client finds its socket empty before each wait, which is not polling. */
    polled.failed_reads = 0;
    if (events > tally->next_review) {
        tally->next_review =
            events + (events < EVENTS_BETWEEN_REVIEWS ? events : EVENTS_BETWEEN_REVIEWS);
        review_reason();
    }
    refresh_stats();
    if (!settings.min_batch)
        begin_borrowing(call, epoll, timeout);
}

static inline int after_wait(int call, int epoll, long timeout, const struct epoll_event *events,
                             int count)
{
    if (count >= (int)settings.min_batch && !own_loans())
        begin_borrowing(call, epoll, timeout);
    if (count >= 0)
        count_wait(events, count);
    return count;
}

static int after_trap(int count)
{
    if (count > 0)
        use_own_round();
    return count;
}

EXPORT int epoll_wait(int fd, struct epoll_event *events, int room, int timeout_ms)
{
    before_wait(SYS_epoll_wait, fd, timeout_ms);
    int count = take_offer(fd, events, room)
                    ?: after_trap(LIBC(epoll_wait)(fd, events, room_of_round(room), timeout_ms));

    return after_wait(SYS_epoll_wait, fd, timeout_ms, events, count);
}

/* With a mask no offer is taken, since only the kernel can deliver the signals that it unblocks. */
EXPORT int epoll_pwait(int fd, struct epoll_event *events, int room, int timeout_ms,
                       const sigset_t *mask)
{
    before_wait(SYS_epoll_pwait, fd, timeout_ms);
    int count =
        take_offer(fd, mask ? NULL : events, room)
            ?: after_trap(LIBC(epoll_pwait)(fd, events, room_of_round(room), timeout_ms, mask));

    return after_wait(SYS_epoll_pwait, fd, timeout_ms, events, count);
}

/* With a timeout no offer is taken either, since the kernel has to validate the timespec. */
EXPORT int epoll_pwait2(int fd, struct epoll_event *events, int room,
                        const struct timespec *timeout, const sigset_t *mask)
{
    before_wait(SYS_epoll_pwait2, fd, (long)timeout);
    int count =
        take_offer(fd, mask || timeout ? NULL : events, room)
            ?: after_trap(LIBC(epoll_pwait2)(fd, events, room_of_round(room), timeout, mask));

    return after_wait(SYS_epoll_pwait2, fd, (long)timeout, events, count);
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
    polled.failed_reads = fd == polled.fd ? polled.failed_reads + 1 : 1;
    polled.fd = fd;
    if (polled.failed_reads % FAILED_READS)
        return;

    /* The program may never wait in epoll, and then its filter may kill for these calls. */
    if (!own_loans() && (has_inherited_filter() || has_unread_filter() ||
                         known_filter_may_kill_for(SYS_getsockopt)))
        blame_if_idle("it polls a socket by reading, under a seccomp filter");
    else if (!own_loans() && is_tcp(fd))
        begin_borrowing(SYS_epoll_wait, -1, 0);
    review_reason();
    refresh_stats();
    if (!own_loans())
        return;
    /* With no array for events, this takes no offer, and only returns to bank 0 for the loan. */
    take_offer(-1, NULL, 0);
    ask_kernel(FLEXSC_EPOLL_BORROW, fd);
    use_own_round();
}
