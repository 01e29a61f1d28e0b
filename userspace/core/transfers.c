// SPDX-License-Identifier: MIT
#include "transfers.h"

enum {
    MAX_ERRNO = 4095
};

static size_t vector_bytes(const struct iovec *iov, size_t count)
{
    size_t total = 0;

    for (size_t i = 0; i < count; i++)
        total += iov[i].iov_len;
    return total;
}

/* This has to agree with the kernel's chain.c. */
size_t flexsc__bytes_asked(uint32_t nr, const uint64_t *args)
{
    const struct msghdr *message = (const struct msghdr *)args[1];

    switch (nr) {
    case SYS_read:
    case SYS_write:
    case SYS_pread64:
    case SYS_pwrite64:
    case SYS_recvfrom:
    case SYS_sendto:
    case SYS_tee:
        return args[2];
    case SYS_sendfile:
        return args[3];
    case SYS_splice:
    case SYS_copy_file_range:
        return args[4];
    case SYS_readv:
    case SYS_writev:
    case SYS_preadv:
    case SYS_pwritev:
    case SYS_preadv2:
    case SYS_pwritev2:
    case SYS_vmsplice:
        return vector_bytes((const struct iovec *)args[1], (unsigned)args[2]);
    case SYS_recvmsg:
    case SYS_sendmsg:
        return vector_bytes(message->msg_iov, message->msg_iovlen);
    case SYS_recvmmsg:
    case SYS_sendmmsg:
        return (unsigned)args[2];
    default:
        return 0;
    }
}

bool flexsc__succeeded_in_full(uint32_t nr, const uint64_t *args, unsigned flags, long result)
{
    if (result < 0 && result >= -MAX_ERRNO)
        return false;
    return ((flags & FLEXSC_ENTRY_FORWARD) && result) ||
           (size_t)result >= flexsc__bytes_asked(nr, args);
}

/*
 * Points the piece at what follows the first `done` bytes. The program's iovecs must not be
 * changed, so one that is half done is copied, and becomes a piece by itself.
 */
static void skip(struct flexsc__piece *piece, const struct iovec *iov, size_t count, size_t done)
{
    for (; done && count > 1 && done >= iov->iov_len; count--)
        done -= iov++->iov_len;
    if (done) {
        piece->part = (struct iovec){(char *)iov->iov_base + done, iov->iov_len - done};
        iov = &piece->part;
        count = 1;
    }
    piece->message = (struct msghdr){.msg_iov = (struct iovec *)iov, .msg_iovlen = count};
    piece->bytes = vector_bytes(iov, count);
}

void flexsc__next_piece(struct flexsc__piece *piece, uint32_t nr, const uint64_t *args, size_t done)
{
    const struct msghdr *message = (const struct msghdr *)args[1];
    bool at_offset = flexsc__is_at_offset(nr);
    bool reads = nr == SYS_read || nr == SYS_readv || nr == SYS_pread64 || nr == SYS_preadv;

    if (nr == SYS_sendfile) {
        piece->bytes = args[3] - done;
        piece->call = (struct flexsc__call){nr, {args[0], args[1], args[2], piece->bytes}};
        return;
    }
    piece->part = (struct iovec){(void *)args[1], args[2]};
    if (nr == SYS_sendmsg)
        skip(piece, message->msg_iov, message->msg_iovlen, done);
    else if (flexsc__has_vector(nr))
        skip(piece, (const struct iovec *)args[1], (unsigned)args[2], done);
    else
        skip(piece, &piece->part, 1, done);

    if (nr == SYS_sendto || nr == SYS_sendmsg) {
        /* Linux raises no SIGPIPE for a send that has moved some bytes, so the rest must not. */
        uint64_t flags = args[nr == SYS_sendto ? 3 : 2] | MSG_NOSIGNAL;

        piece->call =
            (struct flexsc__call){SYS_sendmsg, {args[0], (uintptr_t)&piece->message, flags}};
        return;
    }
    piece->call = (struct flexsc__call){
        at_offset ? (reads ? SYS_preadv : SYS_pwritev) : (reads ? SYS_readv : SYS_writev),
        {args[0], (uintptr_t)piece->message.msg_iov, piece->message.msg_iovlen,
         at_offset ? args[3] + done : UINT64_MAX}};
}

long flexsc__finish_call(const struct flexsc__call *call, size_t done, flexsc__maker *make,
                         void *data)
{
    if (!done)
        return make(call, data);

    for (size_t asked = flexsc__bytes_asked(call->nr, call->args); done < asked;) {
        struct flexsc__piece piece;

        flexsc__next_piece(&piece, call->nr, call->args, done);
        long result = make(&piece.call, data);

        done += result > 0 ? result : 0;
        if (result < (long)piece.bytes)
            break;
    }
    return (long)done;
}
