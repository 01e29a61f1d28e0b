// SPDX-License-Identifier: MIT
/*
 * With the user engine, nothing tells a carrier that a page or a call is going to sleep. So one
 * more task looks at the carriers now and then, as Go's sysmon does. If one sleeps where it should
 * not, a signal ends the sleep and its thread goes home. If the sleep is one that no signal ends,
 * the watchdog seizes the carrier and sends all its other threads home.
 */
#include <linux/close_range.h>
#include <sys/prctl.h>

#include "home.h"
#include "likeness.h"
#include "members.h"
#include "queue.h"
#include "sandbox.h"
#include "signals.h"
#include "user/user.h"

enum {
    PERIOD_NS = 10 * NS_PER_MS,
    PERIOD_WHILE_STUCK_NS = NS_PER_MS,
    /* carrier.handlings is odd while a handler runs there. This is its value during a seizure. */
    SEIZED = -1,
};

void begin_handling(struct carrier *carrier)
{
    for (int count; (count = LOAD(carrier->handlings)) == SEIZED ||
                    !CHANGE(carrier->handlings, count, count | 1);)
        kernel_wait(&carrier->handlings, SEIZED);
}

void end_handling(struct carrier *carrier)
{
    STORE(carrier->handlings, (int)((carrier->handlings + 1U) & INT_MAX));
}

/* Whether the carrier is in the program's code or in a call, and so not changing its queues. */
static bool is_at_a_safe_point(const struct carrier *carrier)
{
    const struct thread *thread = LOAD(carrier->current);

    return (thread && !thread->busy) || flexsc__user_attempts(&carrier->core) % 2;
}

/*
 * Takes over a stuck carrier's queues, and sends its other threads home. The carrier was asleep in
 * the kernel after the kick was sent. So the next thing that it runs is the handler, which waits
 * for the seizure to end.
 */
static bool seize(struct carrier *carrier, int handlings)
{
    if (handlings % 2 || !CHANGE(carrier->handlings, handlings, SEIZED))
        return false;
    bool is_safe = is_at_a_safe_point(carrier);

    if (is_safe) {
        if (phase() == OPEN)
            give_way("a call or a page fault held up a carrier");
        STORE(process.sweeps_while_closing, process.sweeps_while_closing + 1);
        evacuate(carrier);
    }
    STORE(carrier->handlings, handlings);
    kernel_wake(&carrier->handlings);
    return is_safe;
}

static uint64_t progress_of(const struct carrier *carrier)
{
    return LOAD(carrier->tally.switches) + LOAD(carrier->core.counts.waits) +
           flexsc__user_attempts(&carrier->core);
}

/* Returns whether the carrier is stuck asleep. Its own tick deals with one that computes. */
static bool look_at(struct carrier *carrier)
{
    int handlings = LOAD(carrier->handlings);
    uint64_t progress = progress_of(carrier);

    if (EXCHANGE(carrier->progress_seen, progress) != progress) {
        carrier->was_prodded = false;
        return false;
    }
    /* The running thread could exit at any moment, so only seize() may dereference `current`. */
    if ((!LOAD(carrier->current) && flexsc__user_attempts(&carrier->core) % 2 == 0) ||
        !is_asleep(carrier->task.tid))
        return false;
    STORE(carrier->must_evict, true);
    if (RAW(SYS_tgkill, process.pid, carrier->task.tid, SIGKICK))
        return false;
    /* The first kick is given time to work. */
    if (!EXCHANGE(carrier->was_prodded, true))
        return true;
    return is_asleep(carrier->task.tid) && seize(carrier, handlings);
}

/* Checks one thread's cgroups. A move to another cgroup is costly to see, so threads take turns. */
static void check_next_thread(void)
{
    if (!CHANGE(process.lock, UNLOCKED, LOCKED))
        return;
    struct thread *thread = process.next_to_check ?: process.youngest;

    process.next_to_check = thread ? thread->older : NULL;
    if (thread && LOAD(thread->carrier) && !shares_cgroups(thread->tid))
        call_attention(thread, RECALLED);
    unlock(&process.lock);
}

void run_watchdog(void)
{
    RAW(SYS_prctl, PR_SET_NAME, "flexsc-watchdog");
    /* Take a private descriptor table, so that our files use none of the program's numbers. */
    RAW_IF_ALLOWED(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE);

    for (unsigned alive; (alive = LOAD(process.nr_alive)) > 1;) {
        bool is_any_stuck = false;

        for (unsigned i = 0; i < process.nr_carriers; i++) {
            struct carrier *carrier = carrier_at(i);

            lock(&carrier->watch_lock);
            is_any_stuck |= carrier->is_watched && look_at(carrier);
            unlock(&carrier->watch_lock);
        }
        check_next_thread();

        struct timespec period = to_timespec(is_any_stuck ? PERIOD_WHILE_STUCK_NS : PERIOD_NS);

        RAW(SYS_futex, &process.nr_alive, FUTEX_WAIT_PRIVATE, alive, &period);
    }
}
