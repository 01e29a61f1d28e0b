// SPDX-License-Identifier: MIT
/* The read and write families. */
#include <errno.h>
#include <sys/syscall.h>

#include "core.h"
#include "libc.h"
#include "loans.h"
#include "tally.h"

#define ONE_PART(buffer, length) (&(struct iovec){(void *)(buffer), length})

static long report(long result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

static long count_stream_read(long result, bool names_sender)
{
    struct tally *tally = own_tally();

    tally->meter.plain_calls++;
    /* Before the first event, the program is reading its own files. */
    tally->totals.plain_stream_reads += has_had_events && result >= 0 && !names_sender;
    return result;
}

static long after_trap(int fd, long result)
{
    if (result < 0 && errno == EAGAIN)
        note_failed_read(fd);
    return count_stream_read(result, false);
}

/* Takes the call's name, the result of trying to serve it from a loan, and its arguments. */
#define TRACED(name, attempt, ...)                                                         \
    ({                                                                                     \
        long result_ = (attempt);                                                          \
        if (flexsc__tracing && result_ != UNSERVED)                                        \
            flexsc__trace_call(&(struct flexsc__call){SYS_##name, {__VA_ARGS__}}, result_, \
                               "from a loan");                                             \
        result_;                                                                           \
    })

#define RECEIVE(name, fd, parts, count, flags, ...)                                       \
    (loan_for(fd) ? TRACED(name, take_received(fd, parts, count, flags), fd, __VA_ARGS__) \
                  : UNSERVED)
#define REPLY(name, fd, parts, count, flags, ...) \
    (loan_for(fd) ? TRACED(name, add_reply(fd, parts, count, flags), fd, __VA_ARGS__) : UNSERVED)

#define PLAIN_WRITE(name) (own_tally()->meter.plain_calls++, LIBC(name))

#define READ(name, fd, buffer, length, flags) \
    RECEIVE(name, fd, ONE_PART(buffer, length), 1, flags, (uintptr_t)(buffer), length, flags)
#define WRITE(name, fd, buffer, length, flags) \
    REPLY(name, fd, ONE_PART(buffer, length), 1, flags, (uintptr_t)(buffer), length, flags)

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
    long result = READ(read, fd, buffer, length, 0);

    return result != UNSERVED ? report(result) : after_trap(fd, LIBC(read)(fd, buffer, length));
}

EXPORT ssize_t readv(int fd, const struct iovec *parts, int count)
{
    long result = RECEIVE(readv, fd, parts, count, 0, (uintptr_t)parts, count);

    return result != UNSERVED ? report(result)
                              : count_stream_read(LIBC(readv)(fd, parts, count), false);
}

EXPORT ssize_t recv(int fd, void *buffer, size_t length, int flags)
{
    long result = READ(recvfrom, fd, buffer, length, flags);

    return result != UNSERVED ? report(result)
                              : after_trap(fd, LIBC(recv)(fd, buffer, length, flags));
}

EXPORT ssize_t recvfrom(int fd, void *buffer, size_t length, int flags, __SOCKADDR_ARG address,
                        socklen_t *address_length)
{
    bool named = address.__sockaddr__;
    long result = named && (!address_length || (int)*address_length < 0)
                      ? UNSERVED
                      : READ(recvfrom, fd, buffer, length, flags);

    if (result == UNSERVED) {
        result = LIBC(recvfrom)(fd, buffer, length, flags, address, address_length);
        return count_stream_read(result, result >= 0 && named && address_length && *address_length);
    }
    /* TCP returns no sender's address. */
    if (result >= 0 && named)
        *address_length = 0;
    return report(result);
}

static bool is_only_data(int fd, const struct msghdr *message)
{
    return loan_for(fd) && message && !message->msg_name && !message->msg_controllen;
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    long result =
        is_only_data(fd, message)
            ? TRACED(recvmsg, take_received(fd, message->msg_iov, message->msg_iovlen, flags), fd,
                     (uintptr_t)message, flags)
            : UNSERVED;

    if (result == UNSERVED) {
        result = LIBC(recvmsg)(fd, message, flags);
        return count_stream_read(result, result >= 0 && message->msg_name && message->msg_namelen);
    }
    if (result >= 0)
        message->msg_flags = flags & MSG_CMSG_CLOEXEC;
    return report(result);
}

// NOLINTBEGIN(bugprone-reserved-identifier): libc's names
ssize_t __read_chk(int fd, void *buffer, size_t length, size_t size)
{
    long result = length > size ? UNSERVED : READ(read, fd, buffer, length, 0);

    return result != UNSERVED ? report(result)
                              : after_trap(fd, LIBC(__read_chk)(fd, buffer, length, size));
}

ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t size, int flags)
{
    long result = length > size ? UNSERVED : READ(recvfrom, fd, buffer, length, flags);

    return result != UNSERVED ? report(result)
                              : after_trap(fd, LIBC(__recv_chk)(fd, buffer, length, size, flags));
}
// NOLINTEND(bugprone-reserved-identifier)

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
    long result = WRITE(write, fd, buffer, length, 0);

    return result != UNSERVED ? result : PLAIN_WRITE(write)(fd, buffer, length);
}

EXPORT ssize_t writev(int fd, const struct iovec *parts, int count)
{
    long result = REPLY(writev, fd, parts, count, 0, (uintptr_t)parts, count);

    return result != UNSERVED ? result : PLAIN_WRITE(writev)(fd, parts, count);
}

EXPORT ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
    long result = WRITE(sendto, fd, buffer, length, flags);

    return result != UNSERVED ? result : PLAIN_WRITE(send)(fd, buffer, length, flags);
}

EXPORT ssize_t sendto(int fd, const void *buffer, size_t length, int flags,
                      __CONST_SOCKADDR_ARG address, socklen_t address_length)
{
    long result = address.__sockaddr__ ? UNSERVED : WRITE(sendto, fd, buffer, length, flags);

    return result != UNSERVED
               ? result
               : PLAIN_WRITE(sendto)(fd, buffer, length, flags, address, address_length);
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    long result = is_only_data(fd, message)
                      ? TRACED(sendmsg, add_reply(fd, message->msg_iov, message->msg_iovlen, flags),
                               fd, (uintptr_t)message, flags)
                      : UNSERVED;

    return result != UNSERVED ? result : PLAIN_WRITE(sendmsg)(fd, message, flags);
}
