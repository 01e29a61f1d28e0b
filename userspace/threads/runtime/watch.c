// SPDX-License-Identifier: MIT
/*
 * What the carriers check from time to time: that each thread is still like them, that no wait has
 * gone on for too long, that they get to run, and that they are still of use.
 */
#include <sys/resource.h>

#include "deadlines.h"
#include "home.h"
#include "likeness.h"
#include "members.h"
#include "queue.h"

enum {
    /* A thread is compared with its carrier again once in each epoch. */
    SWEEPS_IN_AN_EPOCH = 2,
    IDLE_SWEEPS = 8,
    /* Fewer switches than this in IDLE_SWEEPS mean idleness, unless every call is posted. */
    FEW_SWITCHES = 64,
    HOGS_IN_A_ROW = 3,
    /* A carrier has stalled if a tick took this long, and it had under a sixth of a CPU. */
    STALL_NS = 50000000,
    STALL_RATIO = 6,
    /* Many threads that move to the carriers at once cause a stall or two. */
    STALLS_IN_A_ROW = 4,
    MAX_DISK_FAULTS = 4,
    MISMATCHES_IN_DOUBT = 3,
};

void begin_watch(void)
{
    process.next_sweep = clock_now(CLOCK_MONOTONIC) + SWEEP_NS;
    process.sweeps_while_closing = 0;
    process.quiet_sweeps = 0;
    process.epoch++;
}

/* Whether threads await their first turn, which on a busy machine can look like idleness. */
static bool is_work_held_up(void)
{
    for (unsigned i = 0; i < process.nr_carriers; i++)
        if (LOAD(carrier_at(i)->count) || LOAD(carrier_at(i)->inbox.first))
            return true;
    return LOAD(process.feeder) || LOAD(process.examiner_lock) != UNLOCKED;
}

static bool is_idle(void)
{
    uint64_t switches = 0;

    for (unsigned i = 0; i < process.nr_carriers; i++)
        switches += LOAD(carrier_at(i)->tally.switches);
    if (switches - process.switches_when_busy < (settings.min_batch ? FEW_SWITCHES : 1))
        return !is_work_held_up() && ++process.quiet_sweeps >= IDLE_SWEEPS;
    process.switches_when_busy = switches;
    process.quiet_sweeps = 0;
    return false;
}

static void sweep(void)
{
    if (++process.sweeps % SWEEPS_IN_AN_EPOCH == 0)
        STORE(process.epoch, process.epoch + 1);
    if (phase() == CLOSING)
        STORE(process.sweeps_while_closing, process.sweeps_while_closing + 1);
    else if (is_idle())
        rest_while_idle();
    else if (LOAD(notice.all_threads) || count_cpus() != process.nr_carriers)
        dismiss_carriers();
}

/* With the user engine, a page that comes from the disk holds up the whole carrier. */
static void begin_users_epoch(struct carrier *carrier)
{
    struct rusage usage;

    if (!RAW(SYS_getrusage, RUSAGE_THREAD, &usage) &&
        usage.ru_majflt - EXCHANGE(carrier->disk_faults, usage.ru_majflt) > MAX_DISK_FAULTS)
        give_way("its threads wait for pages from the disk");
    end_old_calls(carrier);
}

void keep_watch(struct carrier *carrier, uint64_t now)
{
    uint64_t due = LOAD(process.next_sweep);

    if (now >= due && CHANGE(process.next_sweep, due, now + SWEEP_NS)) {
        sweep();
        end_old_waits(carrier, false);
    }
    if (unlikely(carrier->epoch != LOAD(process.epoch)) && carrier->core.user && phase() == OPEN)
        begin_users_epoch(carrier);
    carrier->epoch = phase() == CLOSING ? NO_EPOCH : LOAD(process.epoch);
}

/*
 * Whether a mismatch is to be believed. A fingerprint is taken before it is compared, and another
 * thread may meanwhile have changed what all share, such as the working directory. So a thread
 * first goes home for a new fingerprint a few times.
 */
static bool is_conclusive(struct thread *thread, long differences)
{
    if (!is_on_user_engine() || thread->checked)
        return true;
    if (thread->has_old_fingerprint)
        return false;
    if (thread->mismatches == MISMATCHES_IN_DOUBT || (differences & FLEXSC_DIFFERS_REAL_TIME) ||
        LOAD(process.nr_threads) == 1)
        return true;
    thread->mismatches++;
    return false;
}

bool may_carry(struct carrier *carrier, struct thread *thread)
{
    /* A kick can end the epoch at any moment. A thread marked with NO_EPOCH would never leave. */
    uint32_t epoch = LOAD(carrier->epoch);

    if (epoch == NO_EPOCH)
        return false;
    if (thread->checked == epoch)
        return true;

    long differences = carrier->core.user ? compare_with_carrier(carrier, thread)
                                          : flexsc__compare_with(thread->tid);

    if (differences) {
        if (is_conclusive(thread, differences))
            note_difference(thread, differences);
        return false;
    }
    if (!thread->checked)
        thread->mismatches = 0;
    thread->checked = epoch;
    if (unlikely(process.nr_threads == 1))
        thread->has_renewed = false;
    return true;
}

static bool has_stalled(const struct carrier *carrier, uint64_t cpu_ns)
{
    uint64_t wall_ns = clock_now(CLOCK_MONOTONIC) - carrier->watch.running_since;

    return wall_ns > STALL_NS && wall_ns > STALL_RATIO * cpu_ns;
}

/*
 * A thread that has had the carrier for a whole tick goes home, where Linux shares out the core.
 * Several in a row may be spinning on a lock whose holder is queued behind them, so then all go.
 */
void on_tick(struct carrier *carrier, ucontext_t *context, uint64_t cpu_ns)
{
    struct thread *thread = carrier->current;
    struct watch *watch = &carrier->watch;
    bool hogging = carrier->tally.switches == watch->switches;

    watch->switches = carrier->tally.switches;
    /*
     * End the round once the threads that were ready at its start have run. An earlier flush would
     * not help, since the threads that it woke would queue behind them.
     */
    carrier->budget -= carrier->slack;
    carrier->slack = 0;
    if (!hogging)
        watch->hogs = 0;
    if (!thread)
        return;
    watch->stalls = has_stalled(carrier, cpu_ns) ? watch->stalls + 1 : 0;
    if (watch->stalls >= (hogging ? 1 : STALLS_IN_A_ROW))
        give_way("other tasks kept its carriers from running");
    watch->running_since = clock_now(CLOCK_MONOTONIC);
    if (hogging && thread->busy)
        __atomic_or_fetch(&thread->attention, RECALLED, __ATOMIC_SEQ_CST);
    if (thread->busy || !hogging)
        return;

    /* Count the next switch in advance, so that the next tick can catch the next thread too. */
    watch->switches++;
    watch->hogs += thread != watch->last_hog;
    watch->last_hog = thread;
    if (watch->hogs == HOGS_IN_A_ROW)
        give_way("its threads compute or spin for whole time slices");
    evict(carrier, context);
}
