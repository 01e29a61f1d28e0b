// SPDX-License-Identifier: MIT
/* Messages, and the line for $FLEXSC_STATS. */
#include <sys/stat.h>

#include "carrier.h"
#include "clock.h"
#include "load.h"
#include "members.h"
#include "report.h"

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
    return *settings.stats_path && !is_confined(&this_thread);
}

static int kept_fd = -1;
static struct stat kept;

/* The program may have closed the descriptor, and used its number again. */
static bool is_kept(void)
{
    struct stat now;

    return kept_fd >= 0 && !RAW(SYS_fstat, kept_fd, &now) && now.st_dev == kept.st_dev &&
           now.st_ino == kept.st_ino;
}

/* A server that gives up root may be unable to open the file afterwards. */
void keep_stats_file(void)
{
    if (!may_write())
        return;
    lock(&process.lock);
    if (!is_kept() && (kept_fd = flexsc__open_stats(settings.stats_path)) >= 0)
        RAW(SYS_fstat, kept_fd, &kept);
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

/* `why` stands for the usual reason, unless it is NULL. */
static int write_line(flexsc__writer *write, const char *why)
{
    struct flexsc__counts counts = process.counts;
    struct tally tally = process.tally;

    add_up_carriers(&counts, &tally);
    struct reason given = why ? UNSUPPORTED(why) : reason(&counts);
    const struct flexsc__field more[] = {
        {.name = "switches", .value = tally.switches},
        {.name = "steals", .value = tally.steals},
        {.name = "evictions", .value = tally.evictions},
        {.name = "trips_home", .value = tally.trips_home},
        {.name = "tls_traps", .value = tally.tls_traps},
        {.name = "threads_staying",
         .value = why_all_stay ? process.nr_threads : process.nr_staying},
        {.name = "reason_code", .text = given.code},
        {.name = "reason", .text = given.text},
        {0},
    };
    bool is_open = is_kept();
    int fd = is_open ? kept_fd : flexsc__open_stats(settings.stats_path);

    if (fd < 0)
        return fd;
    int error = write(fd, &process.draft, &counts, more);

    if (!is_open)
        RAW(SYS_close, fd);
    return error;
}

void draft_stats(void)
{
    if (may_write() && !process.reported)
        write_line(flexsc__draft_stats, NULL);
}

void draft_stats_if_due(uint64_t now)
{
    if (likely(now < LOAD(process.next_draft)) || !CHANGE(process.lock, UNLOCKED, LOCKED))
        return;
    STORE(process.next_draft, now + NS_PER_S);
    if (*settings.stats_path && !process.reported)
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

/* A server, and whatever it forks, has to say if it gained nothing. */
static bool has_listened;

long route_listen(struct thread *thread, struct frame *frame)
{
    has_listened = true;
    return route_post(thread, frame);
}

/* At the call, not in a destructor, so that a process that leaves by _exit() is counted too. */
void report_stats(void)
{
    bool must_account = settings.required && (has_listened || settings.command_pid == process.pid);

    if ((!*settings.stats_path && !must_account) || is_confined(&this_thread) ||
        RAW(SYS_getpid) != process.pid)
        return;

    lock(&process.lock);
    if (!EXCHANGE(process.reported, true)) {
        struct flexsc__counts counts = process.counts;

        add_up_carriers(&counts, &(struct tally){0});
        if (*settings.stats_path && write_line(flexsc__append_stats, NULL))
            complain("cannot write the FLEXSC_STATS file", settings.stats_path);
        if (must_account && !counts.posted)
            complain(POSTED_NOTHING, reason(&counts).text);
    }
    unlock(&process.lock);
}
