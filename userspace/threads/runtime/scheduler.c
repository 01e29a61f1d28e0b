// SPDX-License-Identifier: MIT
/*
 * What a carrier does between rounds. In a round, threads switch straight to one another until
 * each has posted a call or gone to sleep. One trap then runs the whole batch.
 */
#include "admission.h"
#include "balance.h"
#include "deadlines.h"
#include "home.h"
#include "queue.h"
#include "report.h"
#include "user/user.h"

enum {
    /* Switches that a round allows for threads that are woken during it. */
    SLACK = 64,
    /* Other cores should start on the calls while this one is still posting. */
    REMOTE_ROUND = 16,
    /* How long calls may wait for a flush while threads keep one another busy. */
    MAX_DELAY_NS = 1000000,
};

static struct thread *thread_of(struct timer *timer)
{
    return (struct thread *)((char *)timer - offsetof(struct thread, timer));
}

static void expire_timers(struct carrier *carrier, uint64_t now, uint64_t horizon)
{
    struct timer *timer;

    while ((timer = carrier->timeouts) && timer->deadline <= now) {
        timer_remove(timer);
        cancel_call(carrier, thread_of(timer));
    }
    if (!LOAD(carrier->timers))
        return;
    lock(&carrier->lock);
    while ((timer = carrier->timers) && timer->deadline <= horizon) {
        timer_remove(timer);
        if (change_state(&thread_of(timer)->state, WAITING, READY))
            make_ready(carrier, thread_of(timer));
    }
    unlock(&carrier->lock);
}

/* Collects the threads that can run, including those whose waits end by `horizon`. */
static void gather_ready(struct carrier *carrier, uint64_t now, uint64_t horizon)
{
    harvest(carrier);
    expire_timers(carrier, now, horizon);
    open_inbox(carrier);
    if (has_free_feeder())
        take_feeder(carrier, now);
    if (unlikely(carrier->admission.count))
        admit(carrier, now);
}

/* Runs the batch, and sleeps until a call completes, a timer is due or another task wakes it. */
static void idle(struct carrier *carrier, uint64_t deadline)
{
    if (carrier->timeouts && carrier->timeouts->deadline < deadline)
        deadline = carrier->timeouts->deadline;

    /* A carrier with work pending only flushes. If it seemed asleep, others would send it more. */
    if (carrier->admission.count || ((process.nr_carriers > 1 || has_free_feeder()) &&
                                     flexsc__unread(&carrier->core) && !carrier->core.remote)) {
        flexsc__flush(&carrier->core);
        return;
    }
    lock(&carrier->lock);
    bool empty = !carrier->inbox.first;

    if (carrier->timers && carrier->timers->deadline < deadline)
        deadline = carrier->timers->deadline;
    STORE(carrier->asleep, empty);
    unlock(&carrier->lock);
    if (!empty)
        return;

    struct timespec until = to_timespec(deadline);

    /* `asleep` was set before this test, so a task that frees a feeder later will wake us. */
    if (!has_free_feeder())
        flexsc__wait(&carrier->core, 1, &until);
    STORE(carrier->asleep, false);
    carrier->busy_since = 0;
}

static void flush(struct carrier *carrier, uint64_t now)
{
    struct flexsc__core *core = &carrier->core;
    struct timespec soon = to_timespec(now + MAX_DELAY_NS);

    /* Give remote calls a moment to complete, or a full ring would be mistaken for a jammed one. */
    if (core->remote && !core->nr_free)
        flexsc__wait(core, 1, &soon);
    else
        flexsc__flush(core);
}

/* Parked calls count too: on the carrier's own core, they go on only during a trap. */
static bool flush_is_due(const struct carrier *carrier, uint64_t waited_ns)
{
    const struct flexsc__core *core = &carrier->core;

    return core->nr_free < core->nr_entries &&
           (carrier->must_flush || core->remote || waited_ns > MAX_DELAY_NS);
}

static void begin_round(struct carrier *carrier, uint64_t now)
{
    check_ready_threads(carrier);
    carrier->busy_since = carrier->busy_since ?: now;
    if (process.nr_carriers > 1)
        share_backlog(carrier, now);
    carrier->slack = carrier->core.remote ? REMOTE_ROUND : SLACK;
    carrier->budget = carrier->slack + (carrier->core.remote ? 0 : (int)carrier->count);
    /* A CPU-time signal that came during the batch goes to a thread whose call was in it. */
    if (unlikely(carrier->sample.si_signo) && carrier->ready.first)
        pass_sample_on(carrier, carrier->ready.first);
}

/* Sends each thread home as soon as it can go. No thread runs here any more. */
static void wind_down(struct carrier *carrier)
{
    while (__atomic_load_n(&process.nr_away, __ATOMIC_SEQ_CST)) {
        uint64_t now = clock_now(CLOCK_MONOTONIC);

        keep_watch(carrier, now);
        if (flexsc__unread(&carrier->core))
            flexsc__flush(&carrier->core);
        if (!flexsc__unread(&carrier->core))
            withdraw_calls(carrier);
        if (carrier->core.nr_free < carrier->core.nr_entries)
            flexsc__flush(&carrier->core);
        end_old_waits(carrier, true);
        gather_ready(carrier, now, NEVER - 1);
        if (carrier->count)
            check_ready_threads(carrier);
        else
            idle(carrier, now + (are_lingering() ? SWEEP_NS : MAX_DELAY_NS));
    }
}

void evacuate(struct carrier *carrier)
{
    carrier->epoch = NO_EPOCH;
    flexsc__user_abandon(&carrier->core);
    end_old_waits(carrier, true);
    gather_ready(carrier, 0, NEVER - 1);
    check_ready_threads(carrier);
}

void schedule(struct carrier *carrier)
{
    uint64_t now = clock_now(CLOCK_MONOTONIC), flushed = now;

    for (keep_watch(carrier, now); carrier->epoch != NO_EPOCH; keep_watch(carrier, now)) {
        if (unlikely(LOAD(carrier->alerted)) && EXCHANGE(carrier->alerted, false))
            heed_alert(carrier);
        gather_ready(carrier, now, now);

        bool has_work = carrier->count;

        if (!has_work || flush_is_due(carrier, now - flushed)) {
            if (has_work)
                flush(carrier, now);
            else
                idle(carrier, LOAD(process.next_sweep));
            carrier->must_flush = false;
            flushed = now = clock_now(CLOCK_MONOTONIC);
            keep_watch(carrier, now);
            gather_ready(carrier, now, now);
            carrier->jammed = !carrier->core.nr_free && (has_work || carrier->jammed);
        } else {
            carrier->must_flush = false;
        }

        uint64_t began = carrier->watch.running_since = now, switches = carrier->tally.switches;

        begin_round(carrier, now);
        run_round(carrier);
        if (carrier->leaving)
            send_home(carrier, EXCHANGE(carrier->leaving, NULL), RUNNING);
        now = clock_now(CLOCK_MONOTONIC);
        weigh_turns(carrier, now - began, carrier->tally.switches - switches);
        weigh_load(carrier);
        draft_stats_if_due(now);
    }
    wind_down(carrier);
    /* Write the statistics now, since no carrier may be left to say why the threads are home. */
    STORE(process.next_draft, 0);
    draft_stats_if_due(now);
}
