// SPDX-License-Identifier: MIT
/* The read and write families. */
#include "sockets.h"

#define ONE_PART(buffer, length) (&(struct iovec){(void *)(buffer), length})

/* What _FORTIFY_SOURCE calls. libc's own would go straight to the kernel. */
_Noreturn void overflow(void) __asm__("__chk_fail");
EXPORT ssize_t checked_read(int, void *, size_t, size_t) __asm__("__read_chk");
EXPORT ssize_t checked_recv(int, void *, size_t, size_t, int) __asm__("__recv_chk");
EXPORT ssize_t checked_recvfrom(int, void *, size_t, size_t, int, struct sockaddr *,
                                socklen_t *) __asm__("__recvfrom_chk");

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
    return ANSWER(receive(fd, ONE_PART(buffer, length), 1, 0), LIBC(read)(fd, buffer, length));
}

EXPORT ssize_t readv(int fd, const struct iovec *parts, int count)
{
    return ANSWER(receive(fd, parts, count, 0), LIBC(readv)(fd, parts, count));
}

EXPORT ssize_t recv(int fd, void *buffer, size_t length, int flags)
{
    return ANSWER(receive(fd, ONE_PART(buffer, length), 1, flags),
                  LIBC(recv)(fd, buffer, length, flags));
}

EXPORT ssize_t recvfrom(int fd, void *buffer, size_t length, int flags, __SOCKADDR_ARG address,
                        socklen_t *address_length)
{
    long result = receive(fd, ONE_PART(buffer, length), 1, flags);

    /* TCP names no sender. */
    if (result >= 0 && address.__sockaddr__ && address_length)
        *address_length = 0;
    return ANSWER(result, LIBC(recvfrom)(fd, buffer, length, flags, address, address_length));
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    long result = message ? receive(fd, message->msg_iov, message->msg_iovlen, flags) : UNSERVED;

    if (result >= 0) {
        if (message->msg_name)
            message->msg_namelen = 0;
        message->msg_controllen = 0;
        message->msg_flags = flags & MSG_CMSG_CLOEXEC;
    }
    return ANSWER(result, LIBC(recvmsg)(fd, message, flags));
}

ssize_t checked_read(int fd, void *buffer, size_t length, size_t size)
{
    if (length > size)
        overflow();
    return read(fd, buffer, length);
}

ssize_t checked_recv(int fd, void *buffer, size_t length, size_t size, int flags)
{
    return checked_recvfrom(fd, buffer, length, size, flags, NULL, NULL);
}

ssize_t checked_recvfrom(int fd, void *buffer, size_t length, size_t size, int flags,
                         struct sockaddr *address, socklen_t *address_length)
{
    if (length > size)
        overflow();
    return recvfrom(fd, buffer, length, flags, address, address_length);
}

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
    return ANSWER(transmit(fd, ONE_PART(buffer, length), 1, 0), LIBC(write)(fd, buffer, length));
}

EXPORT ssize_t writev(int fd, const struct iovec *parts, int count)
{
    return ANSWER(transmit(fd, parts, count, 0), LIBC(writev)(fd, parts, count));
}

EXPORT ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
    return ANSWER(transmit(fd, ONE_PART(buffer, length), 1, flags),
                  LIBC(send)(fd, buffer, length, flags));
}

EXPORT ssize_t sendto(int fd, const void *buffer, size_t length, int flags,
                      __CONST_SOCKADDR_ARG address, socklen_t address_length)
{
    if (address.__sockaddr__)
        fall_back_fd(fd);
    return ANSWER(transmit(fd, ONE_PART(buffer, length), 1, flags),
                  LIBC(sendto)(fd, buffer, length, flags, address, address_length));
}

/* Whoever is passed a descriptor finds it plain. */
static void fall_back_on_passed(const struct msghdr *message)
{
    for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
         header = CMSG_NXTHDR((struct msghdr *)message, header)) {
        const int *passed = (const int *)CMSG_DATA(header);
        size_t room = (char *)message->msg_control + message->msg_controllen - (char *)header;

        if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS ||
            header->cmsg_len > room)
            continue;
        for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= header->cmsg_len; i++)
            fall_back_fd(passed[i]);
    }
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (message && (message->msg_controllen || (message->msg_name && message->msg_namelen))) {
        fall_back_fd(fd);
        fall_back_on_passed(message);
    }
    return ANSWER(message ? transmit(fd, message->msg_iov, message->msg_iovlen, flags) : UNSERVED,
                  LIBC(sendmsg)(fd, message, flags));
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    fall_back_fd(fd);
    for (unsigned i = 0; messages && i < count; i++)
        fall_back_on_passed(&messages[i].msg_hdr);
    return LIBC(sendmmsg)(fd, messages, count, flags);
}

EXPORT ssize_t sendfile(int fd, int file, off_t *offset, size_t length)
{
    fall_back_fd(file);
    return ANSWER(transmit_file(fd, file, offset, length),
                  LIBC(sendfile)(fd, file, offset, length));
}
ALIAS(sendfile64, sendfile);
