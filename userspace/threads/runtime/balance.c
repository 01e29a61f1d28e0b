// SPDX-License-Identifier: MIT
/*
 * A feeder is a thread that takes in work and wakes another thread for each piece. It starts a wave
 * of requests on one carrier, where they go through the same code together, and is then free for
 * whichever carrier next runs out of work. So waves stay whole, and every core gets some.
 *
 * Lasting connections have no feeder. For them, a carrier that has long been busy gives half of its
 * ready threads to one that sleeps. That is work stealing done by the victim, whose queue can thus
 * stay its own.
 */
#include "balance.h"

#include "queue.h"

enum {
    /* The requests in a wave. The smaller number applies while another carrier sleeps. */
    WAVE = 32,
    SMALL_WAVE = 8,
    /* A busy carrier takes the feeder after this long. It is more than a wave usually lasts. */
    FEEDER_WAIT_NS = 2000000,
    /* A carrier that has not slept for this long has enough work for two. */
    BACKLOG_NS = 100000,
};

static struct carrier *find_sleeper(void)
{
    for (unsigned i = 0; i < process.nr_carriers; i++)
        if (LOAD(carrier_at(i)->asleep))
            return carrier_at(i);
    return NULL;
}

struct carrier *rouse_sleeper(void)
{
    struct carrier *sleeper = find_sleeper();

    return sleeper && EXCHANGE(sleeper->asleep, false) ? sleeper : NULL;
}

bool free_feeder(struct thread *thread)
{
    if (LOAD(process.feeder))
        return false;
    STORE(process.feeder_due, 0);
    thread->handed_out = 0;
    return CHANGE(process.feeder, NULL, thread);
}

void end_full_wave(struct thread *thread)
{
    struct carrier *carrier = thread->carrier;

    if (++thread->handed_out < (process.nr_carriers > 1 && find_sleeper() ? SMALL_WAVE : WAVE))
        return;
    thread->handed_out = 0;
    change_state(&thread->state, RUNNING, READY);
    if (free_feeder(thread))
        send_nudge(rouse_sleeper());
    else
        make_ready(carrier, thread);
    switch_away(carrier, thread);
}

void take_feeder(struct carrier *carrier, uint64_t now)
{
    uint64_t due = LOAD(process.feeder_due);
    bool has_room = carrier->count <= 1 && !flexsc__unread(&carrier->core);

    if (!has_room && carrier->epoch != NO_EPOCH && (!due || now < due)) {
        if (!due)
            STORE(process.feeder_due, now + FEEDER_WAIT_NS);
        send_nudge(rouse_sleeper());
        return;
    }
    struct thread *thread = EXCHANGE(process.feeder, NULL);

    if (!thread)
        return;
    /*
     * Wait for the context here, in the scheduler. If a thread had to wait for it during a switch,
     * two carriers could end up waiting for each other's threads.
     */
    await_context(thread);
    carrier->tally.steals += thread->carrier != carrier;
    STORE(thread->carrier, carrier);
    make_ready(carrier, thread);
}

void share_backlog(struct carrier *carrier, uint64_t now)
{
    if (carrier->count < 2 || now - carrier->busy_since < BACKLOG_NS || has_free_feeder())
        return;
    struct carrier *other = find_sleeper(), *wake = NULL;

    if (!other)
        return;
    carrier->busy_since = now;
    for (unsigned left = carrier->count / 2; left; left--) {
        wake = enqueue(other, take_ready(carrier)) ?: wake;
        carrier->tally.steals++;
    }
    send_nudge(wake);
}
