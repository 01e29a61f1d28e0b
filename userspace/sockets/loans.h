/* SPDX-License-Identifier: MIT */
/*
 * Answering a call from a loan. Each thread has its own loans, so there is no lock. The kernel
 * settles a loan before any other use of its socket, so it is always safe to leave a call to libc.
 */
#ifndef SOCKETS_LOANS_H
#define SOCKETS_LOANS_H

#include <limits.h>
#include <sys/uio.h>

#include "borrower.h"

/* Returned in place of a count or -EAGAIN when libc has to make the call. */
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

    /* The flags are read first, since the kernel sets a loan's descriptor before it opens it. */
    return (__atomic_load_n(&loan->state.flags, __ATOMIC_ACQUIRE) & FLEXSC_LOAN_OPEN) &&
                   loan->fd == fd
               ? loan
               : NULL;
}

/* loans.c */
long take_received(int fd, const struct iovec *parts, size_t count, int flags);
long add_reply(int fd, const struct iovec *parts, size_t count, int flags);

/* rounds.c. Counts reads that fail with EAGAIN, and borrows a socket that is polled that way. */
void note_failed_read(int fd);

#endif
