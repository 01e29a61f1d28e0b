// SPDX-License-Identifier: MIT
/*
 * A batch of one or two calls costs more than trapping. Only running on the carriers shows how
 * large batches would be, so under light load the carriers end. The threads then stay at home for a
 * number of calls, a "rest", before their next "try" of the carriers.
 *
 * The load is judged once for each "window" of switches. A window is light if its mean batch is
 * below settings.min_batch, and otherwise heavy.
 */
#include "load.h"

#include "trial.h"

enum {
    /* A carrier adds its switches to the process's once it has this many. */
    SHARE = 128,
    WINDOW = 512,
    LIGHT_WINDOWS = 2,
    /* A light window's weight. On the user engine it is only 1 while many calls are under way. */
    DOUBT = 24,
    LARGE_POOL = 64,
    WINDOWS_OF_A_BURST = 16,
    /* On the user engine, a trip home and back costs as much as this many waits. */
    WAITS_FOR_A_TRIP = 32,
    WAITS_FOR_AN_ERRAND = 2,
    /*
     * The calls that each thread of a try adds to the longest rest, on the user engine. The
     * thread's fingerprint costs about a hundredth of that.
     */
    REST_FOR_A_PORTRAIT = 8 << 10,
    USERS_LONGEST_REST = 2 << 20,
    /* A small allowance makes threads return together, or the first would find batches small. */
    SMALL_ALLOWANCE = 24,
    /* Tries are costly on the user engine, so only this many heavy windows reset the back-off. */
    USERS_WINDOWS_TO_FORGIVE = 2048,
    /* Threads that are still arriving make batches small for a while. */
    MAX_EXCUSED_WINDOWS = 16,
    /* A rest ends early once this many threads have been busy in it. A failed try raises that. */
    SMALLEST_CROWD = 8,
    /* A rest's length, in calls. At the longest, tries add under 0.2% to a light load's work. */
    SHORTEST_REST = 64 << 10,
    LONGEST_REST = 256 << 10,
};

/* A child of fork inherits these values, which does no harm. */
static struct {
    uint64_t switches, waits;
    unsigned rests, arrivals, taking_part, busy_at_rest, light, excused, heavy;
    long last_rest;
    unsigned crowd;
} load;

void note_arrival(struct thread *thread)
{
    unsigned this_try = LOAD(load.rests) + 1;

    if (EXCHANGE(thread->last_try, this_try) != this_try)
        __atomic_add_fetch(&load.arrivals, 1, __ATOMIC_RELAXED);
}

void go_on_resting(struct thread *thread)
{
    unsigned this_rest = LOAD(load.rests);

    if (unlikely(LOAD(process.trial)))
        end_trial_if_overdue();
    grant_allowance(thread, is_on_user_engine() || LOAD(process.trial) ? SMALL_ALLOWANCE
                                                                       : ALLOWANCE_AT_REST);
    __atomic_sub_fetch(&process.rest, thread->allowance + 1, __ATOMIC_RELAXED);
    if (EXCHANGE(thread->last_rest, this_rest) == this_rest ||
        __atomic_add_fetch(&load.busy_at_rest, 1, __ATOMIC_RELAXED) != LOAD(load.crowd))
        return;
    STORE(load.crowd, load.crowd < UINT_MAX / 4 ? 4 * load.crowd : load.crowd);
    STORE(process.rest, 0);
}

const char too_light[] = TOO_LIGHT;

static void rest(long calls, const char *reason)
{
    __atomic_add_fetch(&load.rests, 1, __ATOMIC_RELAXED);
    STORE(load.busy_at_rest, 0);
    STORE(process.why_resting, reason);
    STORE(process.rest, calls);
    STORE(process.next_draft, 0);
    dismiss_carriers();
}

void rest_while_idle(void)
{
    /* Begin no rest if every call is to be posted, or if this is only a pause in a heavy load. */
    if (!settings.min_batch ||
        (is_on_user_engine() && EXCHANGE(load.heavy, 0) >= WINDOWS_OF_A_BURST)) {
        dismiss_carriers();
        return;
    }
    STORE(load.crowd, SMALLEST_CROWD);
    rest(SHORTEST_REST, too_light);
}

void rest_for(long calls, const char *reason)
{
    STORE(load.crowd, 0);
    rest(calls, reason);
}

void give_way_for_long(const char *reason)
{
    rest_for(LONGEST_REST, reason);
}

void give_way(const char *reason)
{
    if (settings.min_batch)
        give_way_for_long(reason);
    else
        dismiss_carriers();
}

static long longest_rest(void)
{
    long calls = is_on_user_engine() ? (long)load.taking_part * REST_FOR_A_PORTRAIT : 0;

    return calls < LONGEST_REST         ? LONGEST_REST
           : calls < USERS_LONGEST_REST ? calls
                                        : USERS_LONGEST_REST;
}

/*
 * A large pool gets more time, since its first thread to arrive is often the one that hands out the
 * work, and runs alone.
 */
static unsigned weight_of_light_window(unsigned under_way)
{
    if (!is_on_user_engine())
        return DOUBT;
    if (under_way >= settings.min_batch)
        return 1;
    return LOAD(process.nr_threads) > LARGE_POOL ? DOUBT / 4 : DOUBT;
}

/*
 * Whether many threads are still on their way. Linux may schedule them one by one, and each then
 * runs alone until it waits for the others. A small pool is cheap to wait for. A large one must
 * show that work is piling up.
 */
static bool is_crowd_arriving(unsigned arrivals, unsigned under_way)
{
    if (LOAD(process.nr_threads) <= LARGE_POOL)
        return arrivals > 1;
    return arrivals > settings.min_batch && under_way >= settings.min_batch;
}

/* Two carriers may judge at once. That can only move a decision by a window. */
static void judge(uint64_t switches, uint64_t waits, unsigned under_way)
{
    unsigned arrivals = EXCHANGE(load.arrivals, 0);

    load.taking_part += arrivals;

    if (switches >= waits * settings.min_batch) {
        /* On the user engine, light windows among heavy ones still add up. */
        load.light = is_on_user_engine() && load.light ? load.light - 1 : 0;
        load.excused = 0;
        CHANGE(process.why_resting, too_light, NULL);
        begin_trial_if_due();
        if (is_on_user_engine() && ++load.heavy < USERS_WINDOWS_TO_FORGIVE)
            return;
        load.last_rest = load.taking_part = 0;
        STORE(load.crowd, 0);
    } else if (is_crowd_arriving(arrivals, under_way) && load.excused < MAX_EXCUSED_WINDOWS) {
        load.excused++;
    } else if ((load.light += weight_of_light_window(under_way)) >= LIGHT_WINDOWS * DOUBT) {
        long calls = load.last_rest ? 4 * load.last_rest : SHORTEST_REST;

        load.light = load.excused = load.heavy = 0;
        load.last_rest = calls < longest_rest() ? calls : longest_rest();
        STORE(load.crowd, load.crowd ?: SMALLEST_CROWD);
        if (load.crowd < 2 * load.taking_part)
            STORE(load.crowd, 2 * load.taking_part);
        load.taking_part = 0;
        rest(load.last_rest, too_light);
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
    if (is_on_user_engine()) {
        long trips = (long)(carrier->tally.trips_home - carrier->trips_weighed) - carrier->errands;

        waits +=
            WAITS_FOR_A_TRIP * (trips > 0 ? trips : 0) + WAITS_FOR_AN_ERRAND * carrier->errands;
    }
    carrier->trips_weighed = carrier->tally.trips_home;
    carrier->errands = 0;
    if (resting())
        return;

    unsigned under_way = carrier->count + carrier->core.nr_entries - carrier->core.nr_free;

    __atomic_add_fetch(&load.waits, waits, __ATOMIC_RELAXED);
    if (__atomic_add_fetch(&load.switches, switches, __ATOMIC_RELAXED) >= WINDOW)
        judge(EXCHANGE(load.switches, 0), EXCHANGE(load.waits, 0), under_way);
}
