// SPDX-License-Identifier: MIT
/*
 * A trial's course depends on clocks, so these tests give a copy of its code a model of a program
 * and clocks of their own. Hours then take moments, and a busy machine changes nothing.
 */
#include "threads.h"

#include "../../threads/runtime/deadlines.h"
#include "../../threads/runtime/load.h"

static long read_cpu_clock(struct timespec *time);

#undef RAW
#define RAW(nr, clock, time) read_cpu_clock(time)
#define flexsc__read_clock true
#define clock_now(clock) model.ns

enum place {
    AT_ITS_HOME,
    ON_CARRIERS,
    NR_PLACES
};

static struct {
    uint64_t ns, cpu_ns, calls;
    uint64_t ns_in[NR_PLACES];
    bool counts_sends_at_home;
    struct thread thread;
} model;

#include "../../threads/runtime/trial.c" /* NOLINT(bugprone-suspicious-include) */

enum {
    THREADS = 16,
    CALLS_IN_A_WINDOW = 512,
    CALL_NS = 50000,
    HOUR_S = 3600,
};

struct process process;
struct flexsc_notice notice;

static long read_cpu_clock(struct timespec *time)
{
    *time = to_timespec(model.cpu_ns);
    return 0;
}

void let_trap_at_home(uint32_t nr, bool lets)
{
    (void)nr;
    model.counts_sends_at_home = !lets;
}

void rest_for(long calls, const char *reason)
{
    process.rest = calls;
    process.why_resting = reason;
}

struct program {
    uint64_t call_ns[NR_PLACES];
    uint64_t cpu_ns[NR_PLACES]; /* of a call, or 0 for all of its time */
    unsigned calls_for_a_send;  /* or 0 if it makes none */
    bool has_sender_at_home;    /* that makes every other send */
};

static const struct program gains = {{2L * CALL_NS, CALL_NS}, .calls_for_a_send = 2};
static const struct program loses = {{CALL_NS, 2L * CALL_NS}, .calls_for_a_send = 2};

static void make_call(const struct program *program)
{
    enum place place = resting() ? AT_ITS_HOME : ON_CARRIERS;
    unsigned period = program->calls_for_a_send;

    model.calls++;
    model.ns += program->call_ns[place];
    model.ns_in[place] += program->call_ns[place];
    model.cpu_ns += program->cpu_ns[place] ?: program->call_ns[place];
    notice.carriers = place == ON_CARRIERS ? OPEN : NO_CARRIERS;
    process.nr_away = place == ON_CARRIERS ? THREADS : 0;
    if (place == ON_CARRIERS && model.calls % CALLS_IN_A_WINDOW == 0)
        begin_trial_if_due();
    if (place == AT_ITS_HOME) {
        if (process.trial)
            end_trial_if_overdue();
        process.rest--;
    }
    if (!process.trial || !period || model.calls % period)
        return;
    if (model.counts_sends_at_home ||
        (place == ON_CARRIERS && !(program->has_sender_at_home && model.calls / period % 2)))
        count_send(&model.thread);
}

/* Returns the thousandths of that time that it spent in the place. */
static long share_of(enum place place, const struct program *program, long seconds)
{
    uint64_t began = model.ns, before = model.ns_in[place];

    while (model.ns - began < (uint64_t)seconds * NS_PER_S)
        make_call(program);
    return (long)(1000 * (model.ns_in[place] - before) / (model.ns - began));
}

static void *roam_once(void *unused)
{
    roam();
    return unused;
}

/* The suite fails any test that posts no call. */
static void use_the_engine(void)
{
    run_threads(roam_once, 1);
}

static void run_until(enum stage stage, const struct program *program)
{
    while (process.trial != stage)
        make_call(program);
}

TEST(trials_follow_the_faster_place_and_take_under_a_hundredth_of_the_time)
{
    use_the_engine();
    COMPARE(share_of(AT_ITS_HOME, &gains, 300), <, 10);
    share_of(ON_CARRIERS, &loses, 30);
    COMPARE(share_of(ON_CARRIERS, &loses, 300), <, 20);
    share_of(AT_ITS_HOME, &gains, 30);
    COMPARE(share_of(AT_ITS_HOME, &gains, 300), <, 10);
}

TEST(trials_choose_the_cheaper_place_if_the_clients_set_the_pace)
{
    struct program paced = {{CALL_NS, CALL_NS}, {CALL_NS, CALL_NS * 9 / 10}, 2, true};

    use_the_engine();
    COMPARE(share_of(AT_ITS_HOME, &paced, 300), <, 10);
    paced.cpu_ns[AT_ITS_HOME] = CALL_NS * 8 / 10;
    COMPARE(share_of(AT_ITS_HOME, &paced, 300), >, 900);
}

TEST(a_pause_in_a_trial_does_not_put_the_next_one_off_for_long)
{
    use_the_engine();
    for (enum stage stage = ARRIVING; stage < NR_STAGES; stage++) {
        run_until(stage, &gains);
        model.ns += HOUR_S * NS_PER_S;
        share_of(AT_ITS_HOME, &loses, 300);
        COMPARE(share_of(AT_ITS_HOME, &loses, 30), >, 900);
    }
}

TEST(a_trial_ends_although_the_sends_have_stopped)
{
    const struct program silent = {.call_ns = {CALL_NS, CALL_NS}};

    use_the_engine();
    for (enum stage stage = ARRIVING; stage < NR_STAGES; stage++) {
        run_until(stage, &gains);
        share_of(AT_ITS_HOME, &silent, 3);
        CHECK(!process.trial && !resting() && !process.why_resting);
    }
}

TEST(a_trial_ends_although_every_thread_has_a_filter)
{
    use_the_engine();
    run_until(FIRST, &gains);
    notice.any_thread = notice.all_threads = true;
    for (int i = 0; i < 3000; i++, model.ns += NS_PER_MS)
        count_send(&model.thread);
    CHECK(!process.trial && !model.counts_sends_at_home);
}

TEST(a_program_that_seldom_sends_is_not_sent_home)
{
    /* It writes 20 lines a second to a log, wherever it runs. */
    const struct program logs = {{CALL_NS, CALL_NS}, .calls_for_a_send = 1000};

    use_the_engine();
    EQUAL(share_of(AT_ITS_HOME, &logs, 60), 0);
}

TEST(trials_that_come_to_nothing_take_under_a_hundredth_of_the_time)
{
    use_the_engine();
    for (int i = 0; i < 10; i++) {
        run_until(COMING_BACK, &gains);
        /* The carriers close for a reason of their own. */
        for (notice.carriers = CLOSING; process.trial; model.ns += CALL_NS)
            count_send(&model.thread);
    }
    run_until(ARRIVING, &gains);
    COMPARE(100 * model.ns_in[AT_ITS_HOME], <, model.ns);
}
