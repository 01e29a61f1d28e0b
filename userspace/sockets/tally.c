// SPDX-License-Identifier: MIT
#include "tally.h"

enum {
    /* Further threads share tallies, and two that count at the same instant may lose a count. */
    NR_TALLIES = 256
};

__thread struct tally *thread_tally __attribute__((tls_model("initial-exec")));
bool has_had_events;

static struct tally tallies[NR_TALLIES];
static uint64_t nr_claims;

struct tally *claim_tally(void)
{
    uint64_t claim = __atomic_fetch_add(&nr_claims, 1, __ATOMIC_RELAXED);
    struct tally *tally = &tallies[claim % NR_TALLIES];

    if (claim < NR_TALLIES)
        flexsc__add_meter(&flexsc__status.meters, &tally->meter, &tally->totals.counts);
    return thread_tally = tally;
}

static size_t nr_in_use(void)
{
    uint64_t claims = __atomic_load_n(&nr_claims, __ATOMIC_RELAXED);

    return claims < NR_TALLIES ? claims : NR_TALLIES;
}

static void add(struct totals *sum, const struct totals *more, int sign)
{
    sum->counts.posted += sign * more->counts.posted;
    sum->counts.waits += sign * more->counts.waits;
    sum->exposed += sign * more->exposed;
    sum->fallbacks += sign * more->fallbacks;
    sum->events += sign * more->events;
    sum->events_in_small_batches += sign * more->events_in_small_batches;
    sum->plain_stream_reads += sign * more->plain_stream_reads;
}

struct totals add_up_tallies(void)
{
    struct totals sum = {0};

    for (size_t i = 0; i < nr_in_use(); i++)
        add(&sum, &tallies[i].totals, 1);
    return sum;
}

struct totals totals_since(struct totals now, const struct totals *then)
{
    add(&now, then, -1);
    return now;
}

void forget_tallies(void)
{
    flexsc__status.meters = NULL;
    memset(tallies, 0, nr_in_use() * sizeof(*tallies));
    nr_claims = 0;
    thread_tally = NULL;
    has_had_events = false;
}
