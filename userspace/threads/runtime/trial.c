// SPDX-License-Identifier: MIT
/*
 * Large batches do not prove a gain: cores may idle, or the threads' data may leave the cache. So
 * now and then a trial counts the program's sends on the carriers, at home, and on the carriers
 * again. A request has as many sends in either place, which is not so for its reads and waits.
 *
 * If one place is clearly faster, it wins. Otherwise the clients set the pace, or the load is
 * changing, and the CPU time of a send decides.
 */
#include "trial.h"

#include <sys/param.h>

#include "deadlines.h"
#include "entry.h"
#include "load.h"

enum stage {
    NO_TRIAL,
    ARRIVING,
    FIRST,
    LEAVING,
    HOME,
    COMING_BACK,
    SECOND,
    NR_STAGES
};

enum {
    /* A stage lasts for at least this time and these many sends, but for a second at most. */
    STAGE_NS = 20000000,
    SENDS_OF_A_STAGE = 256,
    SENDS_OF_A_THREAD = 8,
    SENDS_BETWEEN_LOOKS = 16,
    /* Only a send ends a stage, so one that has lasted this long has met a pause. */
    OVERDUE_S = 2,
    /* Threads get this many times the length of the HOME stage to return to the carriers. */
    SLOWEST_RETURN = 8,
    FIRST_TRIAL_S = 2,
    /* A verdict stands for this many times what the trial spent away from the winning place. */
    TERM = 128,
    /* These are in percent. */
    CLEARLY_FASTER = 103,
    CHEAPER = 102,
    /* The stay at home ends after this many calls in any case. */
    CALLS_AT_HOME = 4 << 20,
};

static const char slower[] = "its threads were no faster on the carriers";

struct tally_of_stage {
    uint64_t ns, cpu_ns, sends;
};

/* The lock guards all but `sends`. A thread that finds it taken skips its work, and never waits. */
static struct {
    _Alignas(64) uint64_t sends;
    _Alignas(64) bool is_locked;
    uint64_t due;
    uint64_t lost_ns; /* from when the threads left until they were back */
    unsigned nr_away; /* the threads that were on carriers before they left */
    long calls_at_home;
    struct tally_of_stage began, took[NR_STAGES];
} trial;

static struct tally_of_stage reading(uint64_t now)
{
    struct timespec cpu = {0};

    RAW(SYS_clock_gettime, CLOCK_PROCESS_CPUTIME_ID, &cpu);
    return (struct tally_of_stage){now, cpu.tv_sec * NS_PER_S + cpu.tv_nsec, LOAD(trial.sends)};
}

/* During a trial, sends must not take the fast path of entry.S, which would not count them. */
static void set_stage(enum stage stage)
{
    STORE(process.trial, stage);
    for (uint32_t nr = 0; (stage == NO_TRIAL || stage == FIRST) && nr < NR_ROUTES; nr++)
        if (is_send(nr))
            let_trap_at_home(nr, stage == NO_TRIAL);
}

void forget_trial(void)
{
    trial.is_locked = false;
    trial.due = 0;
    set_stage(NO_TRIAL);
}

static void note_loss(enum stage stage, uint64_t now)
{
    if (stage == LEAVING || stage == HOME || stage == COMING_BACK)
        trial.lost_ns += MIN(now - trial.began.ns, OVERDUE_S * NS_PER_S);
}

/* Ends a trial without a verdict. Its cost still delays the next one. This makes no call. */
static void abandon(enum stage stage, uint64_t now)
{
    if ((stage == LEAVING || stage == HOME) && CHANGE(process.why_resting, slower, NULL))
        STORE(process.rest, 0);
    note_loss(stage, now);
    trial.due = now + MAX(TERM * trial.lost_ns, FIRST_TRIAL_S * NS_PER_S);
    set_stage(NO_TRIAL);
}

static bool is_overdue(uint64_t now)
{
    return now >= LOAD(trial.began.ns) + OVERDUE_S * NS_PER_S;
}

/* The caller may have a filter, so this needs the vDSO, which never traps for the coarse clock. */
void end_trial_if_overdue(void)
{
    if (!flexsc__read_clock)
        return;
    uint64_t now = clock_now(CLOCK_MONOTONIC_COARSE);

    if (!is_overdue(now) || EXCHANGE(trial.is_locked, true))
        return;
    if (process.trial && is_overdue(now))
        abandon(process.trial, now);
    STORE(trial.is_locked, false);
}

void begin_trial_if_due(void)
{
    if (LOAD(process.trial))
        end_trial_if_overdue();
    if (LOAD(process.trial) || EXCHANGE(trial.is_locked, true))
        return;
    uint64_t now = clock_now(CLOCK_MONOTONIC);

    trial.due = trial.due ?: now + FIRST_TRIAL_S * NS_PER_S;
    if (now >= trial.due && !process.trial) {
        trial.began = (struct tally_of_stage){.ns = now, .sends = LOAD(trial.sends)};
        trial.lost_ns = 0;
        set_stage(ARRIVING);
    }
    STORE(trial.is_locked, false);
}

static bool is_clearly_faster(enum stage one, enum stage other)
{
    const struct tally_of_stage *a = &trial.took[one], *b = &trial.took[other];

    return 100 * (b->ns / b->sends) > CLEARLY_FASTER * (a->ns / a->sends);
}

static bool carriers_win(void)
{
    const struct tally_of_stage *took = trial.took;

    if (is_clearly_faster(FIRST, HOME) && is_clearly_faster(SECOND, HOME))
        return true;
    if (is_clearly_faster(HOME, FIRST) && is_clearly_faster(HOME, SECOND))
        return false;
    return 100 * (took[HOME].cpu_ns / took[HOME].sends) >
           CHEAPER * ((took[FIRST].cpu_ns + took[SECOND].cpu_ns) /
                      (took[FIRST].sends + took[SECOND].sends));
}

static void give_verdict(uint64_t now)
{
    if (carriers_win())
        trial.due = now + TERM * trial.lost_ns;
    else
        rest_for(2L * TERM * trial.calls_at_home, slower);
}

static bool is_over(enum stage stage, uint64_t ns, uint64_t sends)
{
    unsigned threads = stage <= FIRST ? LOAD(process.nr_away) : trial.nr_away;

    if (ns >= NS_PER_S)
        return true;
    if (stage == COMING_BACK && ns < (uint64_t)SLOWEST_RETURN * trial.took[HOME].ns &&
        LOAD(process.nr_away) < threads - threads / 8)
        return false;
    return ns >= STAGE_NS && sends >= SENDS_OF_A_STAGE && sends / SENDS_OF_A_THREAD >= threads;
}

/* The carriers may have ended or started meanwhile, for reasons of their own. */
static bool has_gone_as_planned(enum stage stage)
{
    if (stage == LEAVING || stage == HOME)
        return resting() && LOAD(process.why_resting) == slower;
    return phase() == OPEN;
}

/* A few sends, such as lines for a log, say nothing about the pace of the program's work. */
static bool has_too_few_sends(enum stage stage)
{
    return stage == FIRST && LOAD(trial.sends) - trial.began.sends < SENDS_OF_A_STAGE;
}

static void end_stage(enum stage stage, uint64_t now)
{
    if (is_overdue(now) || has_too_few_sends(stage) || !has_gone_as_planned(stage)) {
        abandon(stage, now);
        return;
    }
    struct tally_of_stage end = reading(now), *began = &trial.began;

    trial.took[stage] = (struct tally_of_stage){end.ns - began->ns, end.cpu_ns - began->cpu_ns,
                                                end.sends - began->sends ?: 1};
    note_loss(stage, now);
    *began = end;
    set_stage((stage + 1) % NR_STAGES);
    if (stage == FIRST) {
        trial.nr_away = LOAD(process.nr_away);
        rest_for(CALLS_AT_HOME, slower);
    } else if (stage == HOME) {
        trial.calls_at_home = CALLS_AT_HOME - EXCHANGE(process.rest, 0);
        STORE(process.why_resting, NULL);
    } else if (stage == SECOND) {
        give_verdict(now);
    }
}

void count_send(const struct thread *thread)
{
    uint64_t sends = __atomic_add_fetch(&trial.sends, 1, __ATOMIC_RELAXED);

    if (sends % SENDS_BETWEEN_LOOKS)
        return;
    if (is_confined(thread)) {
        end_trial_if_overdue();
        return;
    }
    if (EXCHANGE(trial.is_locked, true))
        return;
    enum stage stage = process.trial;
    uint64_t now = clock_now(CLOCK_MONOTONIC);

    if (stage && is_over(stage, now - trial.began.ns, LOAD(trial.sends) - trial.began.sends))
        end_stage(stage, now);
    STORE(trial.is_locked, false);
}
