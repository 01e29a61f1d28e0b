/* SPDX-License-Identifier: MIT */
/* Calls that move bytes: how many they ask for, and what is left of one that is half done. */
#ifndef FLEXSC_TRANSFERS_H
#define FLEXSC_TRANSFERS_H

#include "core.h"
#include "raw.h"

static inline bool flexsc__has_vector(uint32_t nr)
{
    return nr == SYS_readv || nr == SYS_writev || nr == SYS_preadv || nr == SYS_pwritev;
}

static inline bool flexsc__is_at_offset(uint32_t nr)
{
    return nr == SYS_pread64 || nr == SYS_preadv || nr == SYS_pwrite64 || nr == SYS_pwritev;
}

/*
 * Returns the bytes that a transfer asks for (or messages, for sendmmsg and recvmmsg), and 0 for
 * any other call. It reads the call's iovecs, so they must be valid.
 */
size_t flexsc__bytes_asked(uint32_t nr, const uint64_t *args);
/* Whether a chain goes on after this step. */
bool flexsc__succeeded_in_full(uint32_t nr, const uint64_t *args, unsigned flags, long result);

/* A call that moves the next bytes of a transfer. Its arguments may point into this structure. */
struct flexsc__piece {
    struct flexsc__call call;
    size_t bytes;
    struct iovec part;
    struct msghdr message;
};

/*
 * Builds the call that continues a read, write, send or sendfile after `done` bytes. That call
 * takes iovecs, unless it is a sendfile.
 */
void flexsc__next_piece(struct flexsc__piece *piece, uint32_t nr, const uint64_t *args,
                        size_t done);

typedef long flexsc__maker(const struct flexsc__call *call, void *data);

/*
 * Makes the call through `make`, or only the rest of it if `done` bytes have been moved already.
 * Returns the result of the call as a whole.
 */
long flexsc__finish_call(const struct flexsc__call *call, size_t done, flexsc__maker *make,
                         void *data);

#endif
