// SPDX-License-Identifier: MIT
/*
 * A batch of one or two calls costs more than trapping. Only running on the carriers shows how
 * large batches would be, so under light load threads rest at home, and try again now and then.
 */
#include "load.h"

#include "failure.h"

enum {
    /* A carrier adds its switches to the process's this often. */
    SHARE = 128,
    WINDOW = 512,
    LIGHT_WINDOWS = 2,
    /* Threads that are still arriving make batches small for a while. */
    MAX_EXCUSED_WINDOWS = 16,
    /* In calls. At the longest, the tries add under 0.2% to a lightly loaded server's work. */
    SHORTEST_REST = 8 << 10,
    LONGEST_REST = 256 << 10,
};

/* A child of fork starts from its parent's, which does no harm. */
static struct {
    uint64_t switches, waits;
    unsigned rests, arrivals, light, excused;
    long last_rest;
} load;

void note_arrival(struct thread *thread)
{
    unsigned this_try = LOAD(load.rests) + 1;

    if (EXCHANGE(thread->last_try, this_try) != this_try)
        __atomic_add_fetch(&load.arrivals, 1, __ATOMIC_RELAXED);
}

static void rest(long calls, const char *reason)
{
    __atomic_add_fetch(&load.rests, 1, __ATOMIC_RELAXED);
    STORE(process.why_resting, reason);
    STORE(process.rest, calls);
    STORE(process.next_draft, 0);
}

void give_way(void)
{
    rest(LONGEST_REST, "tasks or memory were short");
}

/* Two carriers may judge at once. That can only move a decision by a window. */
static void judge(uint64_t switches, uint64_t waits)
{
    bool arriving = EXCHANGE(load.arrivals, 0) > 4;

    if (switches >= waits * settings.min_batch) {
        load.light = load.excused = 0;
        load.last_rest = 0;
    } else if (arriving && load.excused < MAX_EXCUSED_WINDOWS) {
        load.excused++;
    } else if (++load.light >= LIGHT_WINDOWS) {
        long calls = load.last_rest ? 4 * load.last_rest : SHORTEST_REST;

        load.light = load.excused = 0;
        load.last_rest = calls < LONGEST_REST ? calls : LONGEST_REST;
        rest(load.last_rest, TOO_LIGHT);
    }
}

void weigh_load(struct carrier *carrier)
{
    uint64_t switches = carrier->tally.switches - carrier->switches_weighed;
    uint64_t waits = carrier->core.counts.waits - carrier->waits_weighed;

    if (switches < SHARE || !settings.min_batch)
        return;
    carrier->switches_weighed += switches;
    carrier->waits_weighed += waits;
    if (resting())
        return;

    __atomic_add_fetch(&load.waits, waits, __ATOMIC_RELAXED);
    if (__atomic_add_fetch(&load.switches, switches, __ATOMIC_RELAXED) >= WINDOW)
        judge(EXCHANGE(load.switches, 0), EXCHANGE(load.waits, 0));
}
