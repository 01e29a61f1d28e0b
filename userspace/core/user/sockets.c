// SPDX-License-Identifier: MIT
/* Calls on sockets, in forms that do not wait. Each yields -ENOTSOCK for any other file. */
#include <fcntl.h>
#include <linux/sock_diag.h>
#include <poll.h>

#include "engine.h"

enum {
    RECEIVE_FLAGS = MSG_PEEK | MSG_TRUNC | MSG_CMSG_CLOEXEC | MSG_NOSIGNAL,
    SEND_FLAGS = MSG_MORE | MSG_NOSIGNAL | MSG_EOR,
    /* A socket that polls as writable has at least this much room. */
    LEAST_ROOM = 1024,
    SPINS_FOR_A_TURN = 1000,
};

static long get_option(int fd, int name, void *value, socklen_t size)
{
    return RAW(SYS_getsockopt, fd, SOL_SOCKET, name, value, &size);
}

static long int_option(int fd, int name)
{
    int value = 0;

    return get_option(fd, name, &value, sizeof(value)) ?: value;
}

static bool has_timeout(int fd, int name)
{
    struct timeval time = {0};

    return get_option(fd, name, &time, sizeof(time)) || time.tv_sec || time.tv_usec;
}

static bool is_ready(int fd, short events)
{
    return RAW(SYS_poll, (&(struct pollfd){fd, events, 0}), 1, 0) > 0;
}

/* Confirms EPOLLHUP, which may be from an earlier file of this number that is still open. */
static bool has_hung_up(const struct job *job, int fd)
{
    struct pollfd polled = {.fd = fd};

    return (job->woken_by & EPOLLHUP) && RAW(SYS_poll, &polled, 1, 0) > 0 &&
           (polled.revents & POLLHUP);
}

/*
 * Linux reads O_NONBLOCK once, as a call begins, so a job that has waited is not checked again.
 * O_ASYNC rules out parking, because only a call that sleeps in the kernel holds back SIGIO.
 */
long flexsc__result_unless_blocking(struct job *job, int fd)
{
    long flags = job->has_waited ? 0 : RAW(SYS_fcntl, fd, F_GETFL);

    if (flags < 0 || (flags & O_NONBLOCK))
        return job->done ? (long)job->done : flags < 0 ? flags : -EAGAIN;
    return flags & (O_ASYNC | O_APPEND) ? ELSEWHERE : PARK;
}

static bool picks(const struct flexsc_entry *entry)
{
    return entry->flags & FLEXSC_ENTRY_PICK_BUFFER;
}

static bool offer_buffer(const struct flexsc__user *user, struct flexsc_entry *entry)
{
    const struct flexsc__core *core = user->core;

    if (user->buffers_head == core->buffers_tail)
        return false;
    entry->args[1] = core->control->buffers[user->buffers_head % FLEXSC_NR_BUFFERS];
    return true;
}

static long receive_at_once(const struct flexsc_entry *entry)
{
    const __u64 *args = entry->args;

    switch (entry->nr) {
    case SYS_recvfrom:
        return RAW(SYS_recvfrom, args[0], args[1], args[2], args[3] | MSG_DONTWAIT, args[4],
                   args[5]);
    case SYS_recvmsg:
        return RAW(SYS_recvmsg, args[0], args[1], args[2] | MSG_DONTWAIT);
    case SYS_read:
        return RAW(SYS_recvfrom, args[0], args[1], args[2], MSG_DONTWAIT, NULL, NULL);
    default:
        return RAW(SYS_recvmsg, args[0],
                   (&(struct msghdr){.msg_iov = (void *)args[1], .msg_iovlen = (unsigned)args[2]}),
                   MSG_DONTWAIT);
    }
}

static long wait_to_receive(struct job *job, const struct flexsc_entry *entry, struct watch *watch)
{
    int fd = (int)entry->args[0];
    long verdict = flexsc__result_unless_blocking(job, fd);

    watch->is_nonblocking = verdict == -EAGAIN;
    if (verdict != PARK)
        return verdict;
    /* Some sockets report their end only to a call that blocks. */
    if ((job->woken_by & (EPOLLRDHUP | EPOLLHUP)) ||
        (!job->has_waited && has_timeout(fd, SO_RCVTIMEO)))
        return ELSEWHERE;
    /* TCP ends a receive of no bytes at any wake-up, and returns 0 even if a signal caused it. */
    if (!flexsc__bytes_asked(entry->nr, args_of(entry)))
        return ELSEWHERE;
    return park_on(job, fd, EPOLLIN, true);
}

static long receive(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry,
                    unsigned flags)
{
    int fd = (int)entry->args[0];
    struct watch *watch = watch_of(user, fd);
    bool blocks = !(flags & MSG_DONTWAIT);

    if (blocks && watch->is_nonblocking && !job->has_waited)
        blocks = !(watch->is_nonblocking = flexsc__result_unless_blocking(job, fd) == -EAGAIN);
    if (blocks && (flags & ~RECEIVE_FLAGS))
        return ELSEWHERE;
    /*
     * A blocking call waits for SO_RCVLOWAT bytes, which MSG_DONTWAIT would not. An event on a
     * trusted socket needs no check, since TCP reports none for fewer bytes than that.
     */
    if (blocks && !job->has_waited && !(job->woken_by && flexsc__is_trusted(watch))) {
        long mark = int_option(fd, SO_RCVLOWAT);

        if (mark == -ENOTSOCK)
            return mark;
        if (mark > 1)
            return ELSEWHERE;
    }

    long result = -EAGAIN;

    if (!picks(entry) || offer_buffer(user, entry))
        result = receive_at_once(entry);
    else if (!blocks || job->woken_by || is_ready(fd, POLLIN))
        return NO_BUFFER;
    if (result == -EAGAIN)
        return blocks ? wait_to_receive(job, entry, watch) : result;

    watch->is_drained = watch->is_signalled && result > 0 && !flags &&
                        (size_t)result < flexsc__bytes_asked(entry->nr, args_of(entry));
    watch->is_signalled = false;
    return result;
}

long flexsc__try_receive(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    int fd = (int)entry->args[0];
    unsigned flags = entry->nr == SYS_recvfrom  ? entry->args[3]
                     : entry->nr == SYS_recvmsg ? entry->args[2]
                                                : 0;

    /* recvmsg is never presumed: its length cannot be read until Linux has checked its header. */
    bool is_plain = !flags && entry->nr != SYS_recvmsg && entry->args[2];

    job->is_presumed = is_plain && !job->has_waited && !job->woken_by &&
                       flexsc__may_presume(user, watch_of(user, fd));
    if (job->is_presumed)
        return park_on(job, fd, EPOLLIN, true);

    long result = receive(user, job, entry, flags);

    if (!picks(entry) || result == PARK || result == NO_BUFFER)
        return result;
    if (!offer_buffer(user, entry))
        return NO_BUFFER;
    user->buffers_head++;
    entry->outcome |= FLEXSC_OUTCOME_BUFFER;
    return result;
}

static long send_at_once(const struct flexsc_entry *entry, size_t done, unsigned flags)
{
    const __u64 *args = entry->args;
    bool has_address = entry->nr == SYS_sendto;
    struct flexsc__piece piece;

    flags |= MSG_DONTWAIT;
    if (!done && entry->nr == SYS_sendmsg)
        return RAW(SYS_sendmsg, args[0], args[1], flags);
    if (!done && entry->nr != SYS_writev)
        return RAW(SYS_sendto, args[0], args[1], args[2], flags, has_address ? args[4] : 0,
                   has_address ? args[5] : 0);
    flexsc__next_piece(&piece, entry->nr, args_of(entry), done);
    return RAW(SYS_sendmsg, args[0], &piece.message, flags | (done ? MSG_NOSIGNAL : 0));
}

bool flexsc__is_stream(int fd)
{
    return int_option(fd, SO_TYPE) == SOCK_STREAM;
}

/* Only a stream socket parks, since epoll does not say when a datagram's receiver has room. */
bool flexsc__may_wait_to_send(int fd)
{
    return flexsc__is_stream(fd) && !has_timeout(fd, SO_SNDTIMEO);
}

long flexsc__try_send(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    int fd = (int)entry->args[0];
    unsigned flags = entry->nr == SYS_sendto    ? entry->args[3]
                     : entry->nr == SYS_sendmsg ? entry->args[2]
                                                : 0;

    if (flags & MSG_DONTWAIT)
        return make_entry(entry);
    if (flags & ~SEND_FLAGS)
        return ELSEWHERE;
    /* A send that a hang-up cut short returns its count, and leaves the error for the next call. */
    if (job->done && has_hung_up(job, fd))
        return (long)job->done;

    for (bool blocks = job->has_waited;; blocks = true) {
        long result = blocks ? ELSEWHERE : flexsc__send_with_file(user, job, entry);

        if (result == ELSEWHERE)
            result = send_at_once(entry, job->done, flags);
        if (result < 0 && result != -EAGAIN)
            return job->done && result != -ENOTSOCK ? (long)job->done : result;
        if (result >= 0 && job->done + result >= flexsc__bytes_asked(entry->nr, args_of(entry)))
            return (long)job->done + result;
        job->done += result > 0 ? result : 0;

        long verdict = blocks ? PARK : flexsc__result_unless_blocking(job, fd);

        if (verdict != PARK)
            return verdict;
        if (!blocks && !flexsc__may_wait_to_send(fd))
            return ELSEWHERE;
        if (result == -EAGAIN)
            return park_on(job, fd, EPOLLOUT, false);
    }
}

/* The kernel charges a socket for more than the bytes, so half of what is free is a safe amount. */
long flexsc__room_in(int fd, size_t bytes)
{
    uint32_t memory[SK_MEMINFO_VARS];

    if (get_option(fd, SO_MEMINFO, memory, sizeof(memory)))
        return -1;
    long used = memory[SK_MEMINFO_WMEM_QUEUED] ?: memory[SK_MEMINFO_WMEM_ALLOC];
    long unused = (long)memory[SK_MEMINFO_SNDBUF] - used, room = unused / 2;

    if (room > 0 && (size_t)room >= bytes)
        return (long)bytes;
    if (!flexsc__is_stream(fd))
        return -1;
    /*
     * A socket stops polling as writable long before it is full, and data that fits must not wait
     * for the peer. The poll also makes the socket report when it has room again.
     */
    if (unused < (long)bytes && !is_ready(fd, POLLOUT))
        return 0;
    return room > LEAST_ROOM ? room : bytes < LEAST_ROOM ? (long)bytes : LEAST_ROOM;
}

static long accepted(struct flexsc__user *user, long result)
{
    if (result >= 0)
        flexsc__renew_watch(user, (int)result);
    return result;
}

long flexsc__try_accept(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    /* A spin lock, so that two engines that both see one connection do not both try to take it. */
    static bool is_taking;
    int fd = (int)entry->args[0];
    long verdict = flexsc__result_unless_blocking(job, fd);

    if (verdict == ELSEWHERE)
        return verdict;
    if (verdict != PARK ||
        (entry->nr == SYS_accept4 && ((int)entry->args[3] & ~(SOCK_CLOEXEC | SOCK_NONBLOCK))))
        return accepted(user, make_entry(entry));

    struct flexsc__call call = flexsc__call_at(user->core, job - user->jobs);
    long result = -EINTR;

    for (int i = 0; i < SPINS_FOR_A_TURN && __atomic_exchange_n(&is_taking, true, __ATOMIC_ACQUIRE);
         i++)
        __builtin_ia32_pause();
    while (result == -EINTR && is_ready(fd, POLLIN))
        result = flexsc__make_guarded(user, &call);
    __atomic_store_n(&is_taking, false, __ATOMIC_RELEASE);
    if (result != -EINTR && result != -EAGAIN)
        return accepted(user, result);

    if (!job->has_waited && int_option(fd, SO_ACCEPTCONN) != 1)
        return accepted(user, make_entry(entry));
    if (!job->has_waited && has_timeout(fd, SO_RCVTIMEO))
        return ELSEWHERE;
    return park_on(job, fd, EPOLLIN, true);
}

/* TCP goes on connecting after an interruption, and the same call then gives the outcome. */
long flexsc__try_connect(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    int fd = (int)entry->args[0];
    long verdict = flexsc__result_unless_blocking(job, fd), family = int_option(fd, SO_DOMAIN);

    if (family != AF_INET && family != AF_INET6)
        return ELSEWHERE;
    if (verdict != PARK)
        return verdict == ELSEWHERE ? verdict : make_entry(entry);
    if (!job->has_waited && has_timeout(fd, SO_SNDTIMEO))
        return ELSEWHERE;

    struct flexsc__call call = flexsc__call_at(user->core, job - user->jobs);
    long result = job->has_waited ? -EINTR : flexsc__start_guarded(user, &call);

    /* A socket that has not begun to connect polls as ready too. */
    while (result == -EINTR && is_ready(fd, POLLOUT))
        result = flexsc__make_guarded(user, &call);
    return result == -EINTR ? park_on(job, fd, EPOLLOUT, false) : result;
}
