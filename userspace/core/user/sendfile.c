// SPDX-License-Identifier: MIT
/*
 * sendfile() can wait for its file and for its socket, and has no flag that prevents either. A
 * small one is made as a read and a send, which have such flags and cost less. A large one is made
 * in pieces that appear to be cached and that fit in the socket.
 */
#include <fcntl.h>
#include <unistd.h>

#include "engine.h"

static off_t *offset_of(const struct flexsc_entry *entry)
{
    return (off_t *)entry->args[2];
}

static bool is_ordinary(const struct flexsc_entry *entry)
{
    return (long)entry->args[3] > 0 && (!entry->args[2] || plausible(entry->args[2]));
}

/*
 * Returns the position in the source. It fails for a pipe or a socket, whose data a trial read
 * would consume.
 */
static long position_of(const struct flexsc_entry *entry)
{
    return offset_of(entry) ? *offset_of(entry) : RAW(SYS_lseek, entry->args[1], 0, SEEK_CUR);
}

/*
 * Only a regular file can be copied: a read would consume the data of a pipe or a socket, and a
 * device may not advance its offset. The watch may be out of date and the number be a pipe's now,
 * so it is trusted only for a read at an offset, which a pipe refuses.
 */
static bool is_regular(struct flexsc__user *user, int fd, bool is_at_offset)
{
    struct stat status;

    return (is_at_offset && watch_of(user, fd)->is_regular) ||
           (!RAW(SYS_fstat, fd, &status) && S_ISREG(status.st_mode));
}

/*
 * Whether a send to `fd` does what sendfile() would. sendfile() refuses a socket with O_APPEND, and
 * on a datagram socket it chooses its own message boundaries.
 */
static bool takes_copies(struct flexsc__user *user, int fd)
{
    const struct watch *watch = watch_of(user, fd);

    if (flexsc__is_trusted(watch) && watch->is_drained)
        return true;
    long flags = RAW(SYS_fcntl, fd, F_GETFL);

    return flags >= 0 && !(flags & O_APPEND) && flexsc__is_stream(fd);
}

/*
 * Sends the header and as much of the file as the socket takes, and stores the file's share in
 * job->done. Returns the bytes of the header that were sent, an error, or ELSEWHERE if it sent
 * nothing.
 */
static long send_copy(struct flexsc__user *user, struct job *job, struct iovec header,
                      unsigned flags)
{
    const struct flexsc_entry *entry = entry_of(user, job);
    int fd = (int)entry->args[0], source = (int)entry->args[1];
    long size = (long)entry->args[3];

    if (!is_ordinary(entry) || size > LARGEST_COPY || user->wariness[SENDFILES].until > user->now)
        return ELSEWHERE;
    if ((offset_of(entry) && *offset_of(entry) < 0) ||
        !is_regular(user, source, offset_of(entry)) || !takes_copies(user, fd))
        return ELSEWHERE;
    long got = flexsc__read_cached(user, source, user->copy, size,
                                   offset_of(entry) ? *offset_of(entry) : -1);
    struct iovec parts[] = {header, {user->copy, size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    long sent = got == size ? RAW(SYS_sendmsg, fd, &message, flags | MSG_DONTWAIT) : -EAGAIN;

    job->done = sent > (long)header.iov_len ? sent - header.iov_len : 0;
    if (offset_of(entry))
        *offset_of(entry) += (off_t)job->done;
    else if (got > (long)job->done)
        RAW(SYS_lseek, source, (long)job->done - got, SEEK_CUR);
    return sent == -EAGAIN || sent == -ENOTSOCK ? ELSEWHERE : sent - (long)job->done;
}

long flexsc__send_with_file(struct flexsc__user *user, struct job *job,
                            const struct flexsc_entry *entry)
{
    if (entry->nr != SYS_sendto || !(entry->flags & FLEXSC_ENTRY_LINK) || job->has_waited ||
        entry->args[4] || (entry->args[3] & ~(MSG_MORE | MSG_NOSIGNAL)) ||
        (long)entry->args[2] <= 0)
        return ELSEWHERE;

    struct job *next = &user->jobs[job->then];
    const struct flexsc_entry *file = entry_of(user, next);

    if (file->nr != SYS_sendfile || (int)file->args[0] != (int)entry->args[0] ||
        (entry->flags & FLEXSC_ENTRY_FORWARD))
        return ELSEWHERE;
    return send_copy(user, next, (struct iovec){(void *)entry->args[1], entry->args[2]},
                     entry->args[3] & MSG_NOSIGNAL);
}

/* Sends up to `bytes`. It yields -EAGAIN only if the socket has no room. */
static long send_piece(struct flexsc__user *user, const struct flexsc_entry *entry, size_t bytes,
                       bool blocks)
{
    const __u64 *args = entry->args;
    long position = position_of(entry);

    /* If the first byte is cached, the piece is assumed to be. The read also starts read-ahead. */
    if (position < 0 || flexsc__read_cached(user, (int)args[1], user->copy, 1, position) < 0)
        return ELSEWHERE;
    if (!blocks)
        return RAW(SYS_sendfile, args[0], args[1], args[2], bytes);
    long room = flexsc__room_in((int)args[0], bytes);

    if (room <= 0)
        return room ? ELSEWHERE : -EAGAIN;
    const struct flexsc__call call = {SYS_sendfile, {args[0], args[1], args[2], room}};
    long result = flexsc__make_guarded(user, &call);

    if (result != -EINTR || !(entry->flags & FLEXSC_ENTRY_DONT_WAIT))
        return result == -EINTR ? ELSEWHERE : result;
    /* On a busy machine the timer can end the call before it has begun, so try once more. */
    user->hasty = 0;
    result = flexsc__make_guarded(user, &call);
    return result == -EINTR ? -EAGAIN : result;
}

static long send_pieces(struct flexsc__user *user, struct job *job,
                        const struct flexsc_entry *entry)
{
    int fd = (int)entry->args[0];
    size_t size = entry->args[3];
    long verdict = flexsc__result_unless_blocking(job, fd);
    bool blocks = verdict == PARK;

    /* A large transfer is tried only on a stream socket, whose limited room bounds the work. */
    if (verdict == ELSEWHERE || (size > LONGEST_TRANSFER && !flexsc__is_stream(fd)))
        return ELSEWHERE;
    for (;;) {
        size_t left = size - job->done, bytes = left < LONGEST_TRANSFER ? left : LONGEST_TRANSFER;
        long result = send_piece(user, entry, bytes, blocks);

        if (result == ELSEWHERE)
            return result;
        if (result == -EAGAIN && blocks && !(entry->flags & FLEXSC_ENTRY_DONT_WAIT))
            return flexsc__may_wait_to_send(fd) ? park_on(job, fd, EPOLLOUT, false) : ELSEWHERE;
        if (result <= 0)
            return job->done ? (long)job->done : result;
        if ((size_t)result == left)
            return (long)size;
        job->done += result;
        if (!blocks && (size_t)result < bytes)
            return (long)job->done;
    }
}

long flexsc__try_sendfile(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    if (!job->done && !job->has_waited) {
        long result = send_copy(user, job, (struct iovec){0}, 0);

        if (result < 0 && result != ELSEWHERE)
            return result;
    }
    if (job->done && job->done == entry->args[3])
        return (long)job->done;
    return user->is_wary || !is_ordinary(entry) ? ELSEWHERE : send_pieces(user, job, entry);
}
