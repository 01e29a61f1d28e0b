/* SPDX-License-Identifier: MIT */
/*
 * The counts of what was served. They are always kept, for flexsc-top, so each thread has its own
 * and adds to them with neither a lock nor an atomic instruction.
 */
#ifndef SOCKETS_TALLY_H
#define SOCKETS_TALLY_H

#include "status.h"

struct totals {
    struct flexsc__counts counts; /* `posted` is calls served from loans */
    uint64_t exposed, fallbacks;
    /* These count only EPOLLIN events, since no other leads to a loan. */
    uint64_t events, events_in_small_batches;
    /* Reads that trapped and returned no sender's address, and so may have been from TCP. */
    uint64_t plain_stream_reads;
};

struct tally {
    _Alignas(64) struct totals totals;
    struct flexsc__meter meter;
    uint64_t next_review; /* the count of events at which to review the reason */
    uint64_t served_at_draft;
};

extern __thread struct tally *thread_tally __attribute__((tls_model("initial-exec")));
/* Whether epoll has reported anything to any thread. */
extern bool has_had_events __attribute__((visibility("hidden")));

struct tally *claim_tally(void);

static inline struct tally *own_tally(void)
{
    return thread_tally ?: claim_tally();
}

/* Returns the totals of all the threads that the process has had. */
struct totals add_up_tallies(void);
struct totals totals_since(struct totals now, const struct totals *then);
/* Resets all counts, in the child of a fork. */
void forget_tallies(void);

#endif
