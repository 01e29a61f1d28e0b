// SPDX-License-Identifier: MIT
/* The settings, and the account of what was served. */
#include "process.h"

#include "borrower.h"
#include "filters.h"
#include "libc.h"
#include "probe.h"
#include "raw.h"
#include "statsline.h"

#define NAME "flexsc-sockets"

enum {
    DEFAULT_RING_KB = 4,
    DEFAULT_MIN_BATCH = 8,
};

/* What pthread_atfork() calls in glibc. It is weak, so that a child with another C library can load
 * this. */
int at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
            void *library) __asm__("__register_atfork") __attribute__((weak));

struct settings settings;
struct totals totals;

static struct flexsc__stats_file stats_file;
static struct flexsc__draft draft;
static atomic_flag writing;
static pid_t counted_pid;
static bool required, must_account, is_go;
static const char *_Atomic why_refused, *_Atomic why_idle, *_Atomic why_not_started;
static atomic_flag has_complained;

void blame(const char *cause)
{
    atomic_compare_exchange_strong(&why_refused, &(const char *){NULL}, cause);
}

void blame_if_idle(const char *cause)
{
    why_idle = cause;
}

void cannot_start(const char *cause)
{
    blame(cause);
    why_not_started = cause;
    if (atomic_flag_test_and_set(&has_complained))
        return;
    flexsc__say(NAME, required ? "cannot start FlexSC" : "using plain sockets", cause);
    if (required)
        RAW(SYS_exit_group, CANNOT_RUN);
}

static struct reason reason(void)
{
    /* More load would not help a server whose events are datagrams, timers or the like. */
    bool reads_streams = (totals.served + totals.plain_stream_reads) * 4 > totals.events;

    if (why_refused)
        return UNSUPPORTED(why_refused);
    if (reads_streams && totals.events_in_small_batches * 4 > totals.events)
        return LIGHT_LOAD;
    if (totals.served)
        return NO_REASON;
    if (why_idle)
        return UNSUPPORTED(why_idle);
    if (is_go)
        return UNSUPPORTED(OWN_INSTRUCTIONS);
    if (!totals.events)
        return UNSUPPORTED("it got no events from epoll through libc");
    return UNSUPPORTED("its calls on what epoll reported were not small TCP reads and writes");
}

static void write_line(flexsc__writer *write, struct reason why)
{
    const char *obstacle = totals.served ? NULL : why_not_started;
    const struct flexsc__field more[] = {
        {"exposed", totals.exposed},
        {"fallbacks", totals.fallbacks},
        {0},
    };
    const struct flexsc__report report = {
        .counts = {.posted = totals.served, .waits = totals.waits},
        .choice = {obstacle ? FLEXSC__NO_ENGINE : FLEXSC__KERNEL_ENGINE, obstacle},
        .reason = why,
        .more = more,
    };

    if (*stats_file.path)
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

static void write_draft(struct reason why)
{
    if (!*stats_file.path || !may_report() || atomic_flag_test_and_set(&writing))
        return;
    write_line(flexsc__draft_stats, why);
    atomic_flag_clear(&writing);
}

void draft_stats(void)
{
    write_draft(reason());
}

/* This draft stays if the filter keeps the process from writing another. */
void before_filter(void)
{
    write_draft(
        UNSUPPORTED("it installed a seccomp filter, and these counts are from before that"));
}

/* A child of vfork shares these counts, and must leave them alone. */
__attribute__((destructor)) static void finish(void)
{
    if (!settings.keeps_count || !may_report() || RAW(SYS_getpid) != counted_pid)
        return;
    counted_pid = 0;
    atomic_flag_test_and_set(&writing);
    count_round();
    write_line(flexsc__append_stats, reason());
    if (required && must_account && !totals.served)
        flexsc__say(NAME, POSTED_NOTHING, reason().text);
}

EXPORT void _exit(int status) // NOLINT(bugprone-reserved-identifier): libc's name
{
    finish();
    LIBC(_exit)(status);
    __builtin_unreachable();
}

/* A server, and whatever it forks, has to say if it gained nothing. */
EXPORT int listen(int fd, int backlog)
{
    must_account = true;
    return LIBC(listen)(fd, backlog);
}

static void begin_account(void)
{
    totals = (struct totals){0};
    draft = (struct flexsc__draft){0};
    counted_pid = may_report() ? getpid() : 0;
    atomic_flag_clear(&writing);
    draft_stats();
}

static void read_settings(void)
{
    uint32_t sockets = FLEXSC_NR_LOANS;

    settings.ring_kb = DEFAULT_RING_KB;
    settings.min_batch = DEFAULT_MIN_BATCH;
    if (flexsc__read_number("FLEXSC_SOCKETS", 1, FLEXSC_NR_LOANS, &sockets) ||
        flexsc__read_number("FLEXSC_RING_KB", 1, FLEXSC_MAX_LOAN >> 10, &settings.ring_kb) ||
        flexsc__read_min_batch(&settings.min_batch) || flexsc__read_trace())
        _exit(CANNOT_RUN);
    if (!find_stats_path(&stats_file)) {
        flexsc__say(NAME, "FLEXSC_STATS is too long", getenv("FLEXSC_STATS"));
        _exit(CANNOT_RUN);
    }
    required = flexsc_is_required();
    must_account |= is_the_command();
    settings.keeps_count = required || *stats_file.path;
    settings.max_loans = sockets;
}

__attribute__((constructor)) static void start(void)
{
    watch_for_filters();
    prepare_to_borrow();
    read_settings();
    if (!settings.keeps_count)
        return;
    is_go = is_written_in_go("/proc/self/exe");
    if (at_fork)
        at_fork(NULL, NULL, begin_account, NULL);
    begin_account();
}
