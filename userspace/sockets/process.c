// SPDX-License-Identifier: MIT
/* The settings, and the statistics of what was served. */
#include "process.h"

#include "borrower.h"
#include "clock.h"
#include "filters.h"
#include "libc.h"
#include "probe.h"
#include "raw.h"
#include "tally.h"

#define NAME "flexsc-sockets"

enum {
    DEFAULT_RING_KB = 4,
    DEFAULT_MIN_BATCH = 8,
};

/*
 * The function behind glibc's pthread_atfork(). It is weak, so that a child with another C library
 * can load this library.
 */
int at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
            void *library) __asm__("__register_atfork") __attribute__((weak));

struct settings settings;

static struct flexsc__stats_file stats_file;
static struct flexsc__draft draft;
static atomic_uint_fast64_t next_draft;
static uint64_t draft_interval;
static atomic_flag writing, reviewing;
/* The totals at the last review, and how much they had grown since the review before. */
static struct totals reviewed, recent;
static pid_t counted_pid;
static bool required, must_account, is_go;
static const char *_Atomic why_refused, *_Atomic why_idle, *_Atomic why_not_started;
static atomic_flag has_complained;

static struct reason reason(const struct totals *totals)
{
    /* More load would not help a server whose events are datagrams, timers or the like. */
    bool reads_streams = (totals->counts.posted + totals->plain_stream_reads) * 4 > totals->events;

    if (why_refused)
        return UNSUPPORTED(why_refused);
    if (reads_streams && totals->events_in_small_batches * 4 > totals->events)
        return LIGHT_LOAD;
    if (totals->counts.posted)
        return NO_REASON;
    if (why_idle)
        return UNSUPPORTED(why_idle);
    if (is_go)
        return UNSUPPORTED(OWN_INSTRUCTIONS);
    if (!totals->events)
        return UNSUPPORTED("it got no events from epoll through libc");
    return UNSUPPORTED("its calls on what epoll reported were not small TCP reads and writes");
}

static struct flexsc__choice choice(const struct totals *totals)
{
    const char *obstacle = totals->counts.posted ? NULL : why_not_started;

    return (struct flexsc__choice){obstacle ? FLEXSC__NO_ENGINE : FLEXSC__KERNEL_ENGINE, obstacle};
}

static void show_reason(void)
{
    flexsc__show(NAME, choice(&reviewed), reason(&recent));
}

void review_reason(void)
{
    if (atomic_flag_test_and_set(&reviewing))
        return;
    struct totals now = add_up_tallies(), added = totals_since(now, &reviewed);

    /* Skip a review with too few new events to judge, as just after another thread's. */
    if (added.events >= EVENTS_BETWEEN_REVIEWS / 2 || added.events >= now.events / 4) {
        reviewed = now;
        recent = added;
        show_reason();
    }
    atomic_flag_clear(&reviewing);
}

void blame(const char *cause)
{
    if (atomic_compare_exchange_strong(&why_refused, &(const char *){NULL}, cause))
        show_reason();
}

void blame_if_idle(const char *cause)
{
    if (atomic_exchange(&why_idle, cause) != cause)
        show_reason();
}

void cannot_start(const char *cause)
{
    why_not_started = cause;
    blame(cause);
    if (atomic_flag_test_and_set(&has_complained))
        return;
    flexsc__say(NAME, required ? "cannot start FlexSC" : "using plain sockets", cause);
    if (required)
        RAW(SYS_exit_group, CANNOT_RUN);
}

/* Writes the totals of the process's whole life. `why`, unless NULL, replaces the usual reason. */
static void write_line(flexsc__writer *write, const char *why)
{
    const struct totals totals = add_up_tallies();
    const struct flexsc__field more[] = {
        {"exposed", totals.exposed},
        {"fallbacks", totals.fallbacks},
        {0},
    };
    const struct flexsc__report report = {totals.counts, choice(&totals),
                                          why ? UNSUPPORTED(why) : reason(&totals), more};

    if (settings.keeps_stats)
        flexsc__write_stats(&stats_file, write, &draft, &report);
}

static bool may_report(void)
{
    static const int calls[] = {SYS_close,   SYS_fcntl,    SYS_fstat,  SYS_getpid,
                                SYS_lseek,   SYS_mmap,     SYS_munmap, SYS_openat,
                                SYS_pread64, SYS_pwritev2, SYS_write,  SYS_writev};

    for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++)
        if (known_filter_may_kill_for(calls[i]))
            return false;
    return !has_unread_filter();
}

static void write_draft(const char *why)
{
    if (!settings.keeps_stats || !may_report() || atomic_flag_test_and_set(&writing))
        return;
    next_draft = clock_now(CLOCK_MONOTONIC_COARSE) + flexsc__next_interval(&draft_interval);
    write_line(flexsc__draft_stats, why);
    atomic_flag_clear(&writing);
}

/*
 * The thread may be about to sleep for good. Its wait cannot be shortened to write the line later,
 * since the program could then miss a signal. So a count that has doubled is written at once. The
 * coarse clock needs no trap.
 */
void refresh_stats(void)
{
    if (!settings.keeps_stats)
        return;
    struct tally *tally = own_tally();

    if (tally->totals.counts.posted > 2 * tally->served_at_draft ||
        clock_now(CLOCK_MONOTONIC_COARSE) >= next_draft) {
        tally->served_at_draft = tally->totals.counts.posted;
        write_draft(NULL);
    }
}

/* This draft stays if the filter keeps the process from writing another. */
void before_filter(void)
{
    write_draft("it installed a seccomp filter, and these counts are from before that");
}

/* Writes the final line. A child of vfork() shares the counts, and must leave them alone. */
__attribute__((destructor)) static void finish(void)
{
    if (!counted_pid || !may_report() || RAW(SYS_getpid) != counted_pid)
        return;
    counted_pid = 0;
    atomic_flag_test_and_set(&writing);
    count_round();
    write_line(flexsc__append_stats, NULL);

    const struct totals totals = add_up_tallies();

    if (required && must_account && !totals.counts.posted)
        flexsc__say(NAME, POSTED_NOTHING, reason(&totals).text);
}

EXPORT void _exit(int status) // NOLINT(bugprone-reserved-identifier): libc's name
{
    finish();
    LIBC(_exit)(status);
    __builtin_unreachable();
}

/*
 * A process that listens is a server. Under FLEXSC_REQUIRE, it and its children say so on exit if
 * they served no call.
 */
EXPORT int listen(int fd, int backlog)
{
    must_account = true;
    return LIBC(listen)(fd, backlog);
}

static void begin_account(void)
{
    show_reason();
    counted_pid = (required || settings.keeps_stats) && may_report() ? getpid() : 0;
    write_draft(NULL);
}

static void begin_again_in_child(void)
{
    forget_tallies();
    reviewed = recent = (struct totals){0};
    draft = (struct flexsc__draft){0};
    draft_interval = 0;
    atomic_flag_clear(&reviewing);
    atomic_flag_clear(&writing);
    begin_account();
}

static void read_settings(void)
{
    uint32_t sockets = FLEXSC_NR_LOANS;

    settings.ring_kb = DEFAULT_RING_KB;
    settings.min_batch = DEFAULT_MIN_BATCH;
    if (flexsc__read_number("FLEXSC_SOCKETS", 1, FLEXSC_NR_LOANS, &sockets) ||
        flexsc__read_number("FLEXSC_RING_KB", 1, FLEXSC_MAX_LOAN >> 10, &settings.ring_kb) ||
        flexsc__read_min_batch(&settings.min_batch) ||
        flexsc__read_cores(settings.cores, &settings.nr_cores) || flexsc__read_trace())
        _exit(CANNOT_RUN);
    if (!find_stats_path(&stats_file)) {
        flexsc__say(NAME, "FLEXSC_STATS is too long", getenv("FLEXSC_STATS"));
        _exit(CANNOT_RUN);
    }
    required = flexsc_is_required();
    must_account |= is_the_command();
    settings.keeps_stats = *stats_file.path;
    settings.max_loans = sockets;
}

__attribute__((constructor)) static void start(void)
{
    watch_for_filters();
    prepare_to_borrow();
    read_settings();
    flexsc__read_clock = clock_gettime;
    /* Check this here too, or a library that is preloaded by hand would blame a light load. */
    if (flexsc__kernel_is_absent())
        why_refused = why_not_started = flexsc__why_not(-ENOSYS);
    is_go = is_written_in_go("/proc/self/exe");
    if (at_fork)
        at_fork(NULL, NULL, begin_again_in_child, NULL);
    begin_account();
}
