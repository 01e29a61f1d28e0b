/* SPDX-License-Identifier: MIT */
/*
 * Answering a call from a loan. Each thread has its own, so there is no lock, and the kernel
 * guards the stream, so it is always right to leave a call to libc.
 */
#ifndef SOCKETS_LOANS_H
#define SOCKETS_LOANS_H

#include <limits.h>
#include <linux/flexsc_loans.h>
#include <sys/uio.h>

#include "core.h"

/* Beside a count or -EAGAIN: libc has to make this call. */
#define UNSERVED LONG_MIN

/* In a page that a fork wipes, however the child was made. */
struct borrower {
    struct flexsc_loans *shared; /* NULL until the thread has registered */
    const struct flexsc_loan *last_found_empty;
    struct flexsc__core core;
    uint32_t replies, calls_counted;
    uint64_t lent_counted, recalled_counted;
};

extern __thread struct borrower *self __attribute__((tls_model("initial-exec")));

/* Returns NULL unless the descriptor has a loan that seems open. */
static inline struct flexsc_loan *loan_for(int fd)
{
    struct flexsc_loans *shared = self ? self->shared : NULL;

    if (!shared)
        return NULL;
    struct flexsc_loan *loan =
        &shared->loans[shared->index[(unsigned)fd % FLEXSC_LOAN_INDEX] % FLEXSC_NR_LOANS];

    return loan->fd == fd && (loan->state.flags & FLEXSC_LOAN_OPEN) ? loan : NULL;
}

/* loans.c */
long take_received(int fd, const struct iovec *parts, size_t count, int flags);
long add_reply(int fd, const struct iovec *parts, size_t count, int flags);

/* rounds.c: for a read that trapped. A thread that polls one socket by reading gets a loan of it.
 */
void note_failed_read(int fd);
/* Adds what this thread has done to the totals. */
void count_round(void);

#endif
