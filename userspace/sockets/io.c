// SPDX-License-Identifier: MIT
/* The read and write families. */
#include <errno.h>

#include "libc.h"
#include "loans.h"

#define ONE_PART(buffer, length) (&(struct iovec){(void *)(buffer), length})

static long report(long result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

static long after_trap(int fd, long result)
{
    if (result < 0 && errno == EAGAIN)
        note_failed_read(fd);
    return result;
}

#define RECEIVE(fd, parts, count, flags) \
    (loan_for(fd) ? take_received(fd, parts, count, flags) : UNSERVED)
#define REPLY(fd, parts, count, flags) \
    (loan_for(fd) ? add_reply(fd, parts, count, flags) : UNSERVED)

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
    long result = RECEIVE(fd, ONE_PART(buffer, length), 1, 0);

    return result != UNSERVED ? report(result) : after_trap(fd, LIBC(read)(fd, buffer, length));
}

EXPORT ssize_t readv(int fd, const struct iovec *parts, int count)
{
    long result = RECEIVE(fd, parts, count, 0);

    return result != UNSERVED ? report(result) : LIBC(readv)(fd, parts, count);
}

EXPORT ssize_t recv(int fd, void *buffer, size_t length, int flags)
{
    long result = RECEIVE(fd, ONE_PART(buffer, length), 1, flags);

    return result != UNSERVED ? report(result)
                              : after_trap(fd, LIBC(recv)(fd, buffer, length, flags));
}

EXPORT ssize_t recvfrom(int fd, void *buffer, size_t length, int flags, __SOCKADDR_ARG address,
                        socklen_t *address_length)
{
    bool named = address.__sockaddr__;
    long result = named && (!address_length || (int)*address_length < 0)
                      ? UNSERVED
                      : RECEIVE(fd, ONE_PART(buffer, length), 1, flags);

    if (result == UNSERVED)
        return LIBC(recvfrom)(fd, buffer, length, flags, address, address_length);
    /* TCP names no sender. */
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
    long result = is_only_data(fd, message)
                      ? take_received(fd, message->msg_iov, message->msg_iovlen, flags)
                      : UNSERVED;

    if (result == UNSERVED)
        return LIBC(recvmsg)(fd, message, flags);
    if (result >= 0)
        message->msg_flags = flags & MSG_CMSG_CLOEXEC;
    return report(result);
}

// NOLINTBEGIN(bugprone-reserved-identifier): libc's names
ssize_t __read_chk(int fd, void *buffer, size_t length, size_t size)
{
    long result = length > size ? UNSERVED : RECEIVE(fd, ONE_PART(buffer, length), 1, 0);

    return result != UNSERVED ? report(result)
                              : after_trap(fd, LIBC(__read_chk)(fd, buffer, length, size));
}

ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t size, int flags)
{
    long result = length > size ? UNSERVED : RECEIVE(fd, ONE_PART(buffer, length), 1, flags);

    return result != UNSERVED ? report(result)
                              : after_trap(fd, LIBC(__recv_chk)(fd, buffer, length, size, flags));
}
// NOLINTEND(bugprone-reserved-identifier)

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
    long result = REPLY(fd, ONE_PART(buffer, length), 1, 0);

    return result != UNSERVED ? result : LIBC(write)(fd, buffer, length);
}

EXPORT ssize_t writev(int fd, const struct iovec *parts, int count)
{
    long result = REPLY(fd, parts, count, 0);

    return result != UNSERVED ? result : LIBC(writev)(fd, parts, count);
}

EXPORT ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
    long result = REPLY(fd, ONE_PART(buffer, length), 1, flags);

    return result != UNSERVED ? result : LIBC(send)(fd, buffer, length, flags);
}

EXPORT ssize_t sendto(int fd, const void *buffer, size_t length, int flags,
                      __CONST_SOCKADDR_ARG address, socklen_t address_length)
{
    long result = address.__sockaddr__ ? UNSERVED : REPLY(fd, ONE_PART(buffer, length), 1, flags);

    return result != UNSERVED ? result
                              : LIBC(sendto)(fd, buffer, length, flags, address, address_length);
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    long result = is_only_data(fd, message)
                      ? add_reply(fd, message->msg_iov, message->msg_iovlen, flags)
                      : UNSERVED;

    return result != UNSERVED ? result : LIBC(sendmsg)(fd, message, flags);
}
