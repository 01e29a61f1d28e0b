// SPDX-License-Identifier: MIT
/* poll and select. They trap for the descriptors that are not exposed, if there are any. */
#include <sys/time.h>

#include "sockets.h"

enum {
    MAX_POLLED = 2048 /* which bounds the stack that this takes */
};

_Noreturn void overflow(void) __asm__("__chk_fail");
EXPORT int checked_poll(struct pollfd *, nfds_t, int, size_t) __asm__("__poll_chk");
EXPORT int checked_ppoll(struct pollfd *, nfds_t, const struct timespec *, const sigset_t *,
                         size_t) __asm__("__ppoll_chk");

/* Whether the library has to answer for it. `among` is the size of the set. */
static bool needs_library(int fd, nfds_t among)
{
    if (kind_of(fd) == PLAIN)
        return false;
    LOCK_SCOPE;
    if (kind_of(fd) == EPOLL || among > MAX_POLLED)
        fall_back(&descriptors[fd]);
    use_listener(&descriptors[fd]);
    return kind_of(fd) >= CONNECTION && among <= MAX_POLLED;
}

/* Leaves in `others` what the kernel was asked about. */
static int poll_once(struct pollfd *fds, nfds_t count, struct pollfd *others, nfds_t *nr_others)
{
    int ready = 0;

    *nr_others = 0;
    for (nfds_t i = 0; i < count; i++) {
        others[i] = (struct pollfd){.fd = fds[i].fd, .events = fds[i].events};
        fds[i].revents = 0;
        if (kind_of(fds[i].fd) >= CONNECTION && look_up(fds[i].fd)->kind >= CONNECTION) {
            fds[i].revents = (short)readiness(&descriptors[fds[i].fd], (uint16_t)fds[i].events);
            others[i].fd = -1;
        } else if (fds[i].fd >= 0) {
            *nr_others = i + 1;
        }
    }
    long error = *nr_others ? RAW(SYS_poll, others, *nr_others, 0) : 0;

    if (error < 0 && error != -EINTR)
        return (int)error;
    for (nfds_t i = 0; i < count; i++) {
        fds[i].revents = (short)(fds[i].revents | others[i].revents);
        ready += fds[i].revents != 0;
    }
    return ready;
}

static int poll_rings(struct pollfd *fds, nfds_t count, struct waiter *waiter)
{
    struct pollfd others[count];
    nfds_t nr_others;
    int result;
    LOCK_SCOPE;

    do {
        prepare(waiter);
        result = poll_once(fds, count, others, &nr_others);
    } while (!result && !(result = doze(waiter, others, nr_others)));
    return (int)served(result == -ETIMEDOUT ? 0 : result);
}

static long serve_poll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                       const sigset_t *mask)
{
    bool needed = false;

    for (nfds_t i = 0; fds && count <= INT_MAX && i < count; i++)
        needed |= needs_library(fds[i].fd, count);
    if (!needed || !is_valid(timeout))
        return UNSERVED;
    struct waiter waiter = new_waiter(timeout, mask, false);

    return poll_rings(fds, count, &waiter);
}

EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
    return ANSWER(serve_poll(fds, count, FROM_MS(timeout_ms), NULL),
                  LIBC(poll)(fds, count, timeout_ms));
}

EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                 const sigset_t *mask)
{
    return ANSWER(serve_poll(fds, count, timeout, mask), LIBC(ppoll)(fds, count, timeout, mask));
}

int checked_poll(struct pollfd *fds, nfds_t count, int timeout_ms, size_t size)
{
    if (count > size / sizeof(*fds))
        overflow();
    return poll(fds, count, timeout_ms);
}

int checked_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                  const sigset_t *mask, size_t size)
{
    if (count > size / sizeof(*fds))
        overflow();
    return ppoll(fds, count, timeout, mask);
}

enum {
    NR_SETS = 3
};

/* For the sets of readers, writers and exceptions. */
static const short asked[NR_SETS] = {POLLIN, POLLOUT, POLLPRI};
static const short reported[NR_SETS] = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};

/* Not FD_ISSET(), since a set may be larger than fd_set. */
static unsigned long *word_of(fd_set *set, int fd)
{
    return (unsigned long *)set + fd / NFDBITS;
}

static short events_of(fd_set *sets[NR_SETS], int fd)
{
    int events = 0;

    for (int i = 0; i < NR_SETS; i++)
        if (sets[i] && (*word_of(sets[i], fd) & (1UL << (fd % NFDBITS))))
            events |= asked[i];
    return (short)events;
}

/* Stores the result in the sets, unless they are NULL. */
static int count_selected(const struct pollfd *fds, nfds_t count, fd_set *sets[NR_SETS])
{
    int total = 0;

    for (const struct pollfd *one = fds; one < fds + count; one++) {
        int fd = one->fd < 0 ? ~one->fd : one->fd;

        if (one->revents & POLLNVAL)
            return -EBADF;
        for (int i = 0; i < NR_SETS; i++) {
            if ((one->events & asked[i]) && (one->revents & reported[i]))
                total++;
            else if (sets && sets[i])
                *word_of(sets[i], fd) &= ~(1UL << (fd % NFDBITS));
        }
    }
    return total;
}

static long serve_select(int limit, fd_set *sets[NR_SETS], struct waiter *waiter)
{
    bool needed = false;
    nfds_t count = 0;

    for (int fd = 0; fd < limit && fd < nr_descriptors; fd++)
        needed |= events_of(sets, fd) && needs_library(fd, limit);
    if (!needed)
        return UNSERVED;

    struct pollfd fds[limit];

    for (int fd = 0; fd < limit; fd++)
        if (events_of(sets, fd))
            fds[count++] = (struct pollfd){.fd = fd, .events = events_of(sets, fd)};
    while (count) {
        int result = poll_rings(fds, count, waiter);

        if (result < 0 || (result && (result = count_selected(fds, count, NULL)) < 0))
            return result;
        bool ignored = false;

        /* poll() reports a hang-up that select() was not asked about. */
        for (nfds_t i = 0; !result && i < count; i++) {
            if (fds[i].revents) {
                fds[i].fd = ~fds[i].fd;
                ignored = true;
            }
        }
        if (!ignored)
            break;
    }
    return count_selected(fds, count, sets);
}

EXPORT int pselect(int limit, fd_set *readers, fd_set *writers, fd_set *exceptions,
                   const struct timespec *timeout, const sigset_t *mask)
{
    fd_set *sets[] = {readers, writers, exceptions};
    struct waiter waiter = new_waiter(is_valid(timeout) ? timeout : NULL, mask, false);

    return ANSWER(is_valid(timeout) ? serve_select(limit, sets, &waiter) : UNSERVED,
                  LIBC(pselect)(limit, readers, writers, exceptions, timeout, mask));
}

EXPORT int select(int limit, fd_set *readers, fd_set *writers, fd_set *exceptions,
                  struct timeval *timeout)
{
    fd_set *sets[] = {readers, writers, exceptions};
    struct timespec span = {0};
    long result = UNSERVED;

    if (timeout && timeout->tv_sec < INT_MAX)
        span = (struct timespec){timeout->tv_sec + timeout->tv_usec / 1000000,
                                 timeout->tv_usec % 1000000 * 1000};
    else if (timeout)
        span.tv_sec = INT_MAX;
    if (is_valid(&span)) {
        struct waiter waiter = new_waiter(timeout ? &span : NULL, NULL, false);

        result = serve_select(limit, sets, &waiter);
        if (result != UNSERVED && timeout && time_left(&waiter, &span))
            TIMESPEC_TO_TIMEVAL(timeout, &span);
    }
    return ANSWER(result, LIBC(select)(limit, readers, writers, exceptions, timeout));
}
