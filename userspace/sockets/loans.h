/* SPDX-License-Identifier: MIT */
/*
 * Answering a call from a loan. Each thread has its own, so there is no lock, and the kernel
 * guards the stream, so it is always right to leave a call to libc.
 */
#ifndef SOCKETS_LOANS_H
#define SOCKETS_LOANS_H

#include <limits.h>
#include <sys/uio.h>

#include "borrower.h"

/* Beside a count or -EAGAIN: libc has to make this call. */
#define UNSERVED LONG_MIN

/* Returns NULL unless the descriptor has a loan that seems open. */
static inline struct flexsc_loan *loan_for(int fd)
{
    struct flexsc_loans *shared = own_loans();

    if (!shared)
        return NULL;
    unsigned index = shared->index[(unsigned)fd % FLEXSC_LOAN_INDEX];

    if (index >= self.usable)
        return NULL;
    struct flexsc_loan *loan = &shared->loans[index];

    /* In this order, since a loan gets its descriptor before it is opened. */
    return (__atomic_load_n(&loan->state.flags, __ATOMIC_ACQUIRE) & FLEXSC_LOAN_OPEN) &&
                   loan->fd == fd
               ? loan
               : NULL;
}

/* loans.c */
long take_received(int fd, const struct iovec *parts, size_t count, int flags);
long add_reply(int fd, const struct iovec *parts, size_t count, int flags);

/* rounds.c. A thread that polls one socket with reads that trap gets a loan of it. */
void note_failed_read(int fd);

#endif
