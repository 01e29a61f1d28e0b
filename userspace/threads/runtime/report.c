// SPDX-License-Identifier: MIT
/* Messages, the line for $FLEXSC_STATS, and what flexsc-top is shown. */
#include "report.h"
#include "carrier.h"
#include "deadlines.h"
#include "files.h"
#include "load.h"
#include "members.h"

void complain(const char *problem, const char *cause)
{
    flexsc__say("flexsc-threads", problem, cause);
}

void give_up(const char *problem, const char *cause)
{
    complain(problem, cause);
    RAW(SYS_exit_group, CANNOT_RUN);
    __builtin_unreachable();
}

void add_up_carriers(struct flexsc__counts *counts, struct tally *sum)
{
    for (unsigned i = 0; i < process.nr_slabs; i++) {
        const struct tally *tally = &carrier_at(i)->tally;

        flexsc__add_counts(counts, &carrier_at(i)->core.counts);
        sum->switches += tally->switches;
        sum->steals += tally->steals;
        sum->evictions += tally->evictions;
        sum->trips_home += tally->trips_home;
        sum->tls_traps += tally->tls_traps;
    }
}

static bool may_write(void)
{
    return *stats_file.path && !is_confined(&this_thread);
}

/* A server that gives up root may be unable to open the file afterwards. */
void keep_stats_file(void)
{
    if (!may_write())
        return;
    lock(&process.lock);
    begin_borrowing();
    flexsc__keep_stats(&stats_file);
    end_borrowing();
    unlock(&process.lock);
}

static struct reason reason(const struct flexsc__counts *counts)
{
    if (LOAD(notice.any_thread))
        return UNSUPPORTED("a thread has a seccomp filter");
    if (why_all_stay)
        return UNSUPPORTED(why_all_stay);
    if (process.why_staying && (counts->posted || !process.why_resting))
        return UNSUPPORTED(process.why_staying);
    if (process.why_resting == too_light)
        return LIGHT_LOAD;
    if (process.why_resting)
        return (struct reason){"gave_way", process.why_resting};
    if (counts->posted)
        return NO_REASON;
    if (settings.is_go)
        return UNSUPPORTED(OWN_INSTRUCTIONS);
    if (process.threaded)
        return (struct reason){"few_calls", "its threads made too few calls through libc"};
    return (struct reason){"one_thread", "it has one thread"};
}

void show_reason(void)
{
    struct flexsc__counts counts = {0};

    for (const struct flexsc__meter *meter = &process.meter; meter; meter = LOAD(meter->next))
        if (meter->counts)
            flexsc__add_counts(&counts, meter->counts);
    flexsc__show("flexsc-threads", settings.choice, reason(&counts));
}

/* `why`, unless NULL, replaces the usual reason. */
static int write_line(flexsc__writer *write, const char *why)
{
    struct flexsc__counts counts = process.counts;
    struct tally tally = process.tally;

    add_up_carriers(&counts, &tally);
    const struct flexsc__field more[] = {
        {"switches", tally.switches},
        {"steals", tally.steals},
        {"evictions", tally.evictions},
        {"trips_home", tally.trips_home},
        {"tls_traps", tally.tls_traps},
        {"threads_staying", why_all_stay ? process.nr_threads : process.nr_staying},
        {0},
    };
    const struct flexsc__report report = {counts, settings.choice,
                                          why ? UNSUPPORTED(why) : reason(&counts), more};

    return flexsc__write_stats(&stats_file, write, &process.draft, &report);
}

void draft_stats(void)
{
    show_reason();
    if (may_write() && !process.reported)
        write_line(flexsc__draft_stats, NULL);
}

void begin_account(struct thread *thread)
{
    thread->calls_at_home = thread->allowance;
    process.meter.counts = &process.counts;
    flexsc__status.meters = &process.meter;
    draft_stats();
}

void draft_stats_if_due(uint64_t now)
{
    if (likely(now < LOAD(process.next_draft)) || !CHANGE(process.lock, UNLOCKED, LOCKED))
        return;
    STORE(process.next_draft, now + flexsc__next_interval(&process.draft_interval));
    show_reason();
    if (*stats_file.path && !process.reported)
        write_line(flexsc__draft_stats, NULL);
    unlock(&process.lock);
}

static void write_at_home(flexsc__writer *write, const char *why)
{
    if (!may_write())
        return;
    lock(&process.lock);
    if (!process.reported)
        write_line(write, why);
    unlock(&process.lock);
}

/* A thread that has a filter writes no line, so this one may be the last. */
void draft_before_filter(void)
{
    write_at_home(flexsc__draft_stats,
                  "a thread installed a seccomp filter, and these counts are from before that");
}

void withdraw_draft(void)
{
    write_at_home(flexsc__withdraw_stats, NULL);
}

/*
 * A process that listens is a server. Under FLEXSC_REQUIRE, it and its children say so on exit if
 * they posted nothing.
 */
static bool has_listened;

long route_listen(struct thread *thread, struct frame *frame)
{
    has_listened = true;
    return route_post(thread, frame);
}

/* This runs at the exit call, not in a destructor, so that _exit() is covered too. */
void report_stats(void)
{
    bool must_account = settings.required && (has_listened || settings.command_pid == process.pid);

    if ((!*stats_file.path && !must_account) || is_confined(&this_thread) ||
        RAW(SYS_getpid) != process.pid)
        return;

    lock(&process.lock);
    if (!EXCHANGE(process.reported, true)) {
        struct flexsc__counts counts = process.counts;

        add_up_carriers(&counts, &(struct tally){0});
        if (*stats_file.path && write_line(flexsc__append_stats, NULL))
            complain("cannot write the FLEXSC_STATS file", stats_file.path);
        if (must_account && !counts.posted)
            complain(POSTED_NOTHING, reason(&counts).text);
    }
    unlock(&process.lock);
}
