// SPDX-License-Identifier: MIT
/* The settings, and the account of what was served. */
#include "process.h"

#include <pthread.h>

#include "libc.h"
#include "loans.h"
#include "probe.h"
#include "raw.h"
#include "statsline.h"

#define NAME "flexsc-sockets"

enum {
    DEFAULT_RING_KB = 4,
    DEFAULT_MIN_BATCH = 8,
    MAX_SOCKETS = 65536,
    MAX_RING_KB = 1024,
};

struct settings settings;
struct totals totals;
const char *_Atomic why_off;

static char stats_path[PATH_MAX];
static struct flexsc__draft draft;
static atomic_flag writing;
static pid_t counted_pid;
static bool required, must_account, is_go;
static const char *_Atomic why_refused;

void cannot_start(int error)
{
    const char *cause = error == -EBUSY ? "the thread uses FlexSC already" : why_not(error);

    if (atomic_exchange(&why_refused, cause))
        return;
    flexsc__say(NAME, required ? "cannot start FlexSC" : "using plain sockets", cause);
    if (required)
        RAW(SYS_exit_group, CANNOT_RUN);
}

static const char *reason(void)
{
    if (why_off || why_refused)
        return why_off ?: why_refused;
    if (totals.events_in_small_batches * 4 > totals.events)
        return TOO_LIGHT;
    if (totals.served)
        return "";
    if (is_go)
        return OWN_INSTRUCTIONS;
    return totals.events ? "its calls on what epoll reported were not small TCP reads and writes"
                         : "it got no events from epoll through libc";
}

static void write_line(flexsc__writer *write)
{
    struct flexsc__counts counts = {.posted = totals.served, .waits = totals.waits};
    const struct flexsc__field more[] = {
        {.name = "exposed", .value = totals.exposed},
        {.name = "fallbacks", .value = totals.fallbacks},
        {.name = "reason", .text = reason()},
        {0},
    };
    int fd = *stats_path ? flexsc__open_stats(stats_path) : -1;

    if (fd >= 0) {
        write(fd, &draft, &counts, more);
        RAW(SYS_close, fd);
    }
}

void draft_stats(void)
{
    if (!*stats_path || atomic_flag_test_and_set(&writing))
        return;
    write_line(flexsc__draft_stats);
    atomic_flag_clear(&writing);
}

/* A child of vfork shares these counts, and must leave them alone. */
__attribute__((destructor)) static void finish(void)
{
    if (!settings.keeps_count || RAW(SYS_getpid) != counted_pid)
        return;
    counted_pid = 0;
    atomic_flag_test_and_set(&writing);
    count_round();
    write_line(flexsc__append_stats);
    if (required && must_account && !totals.served)
        flexsc__say(NAME, POSTED_NOTHING, reason());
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
    counted_pid = getpid();
    atomic_flag_clear(&writing);
    draft_stats();
}

static void read_settings(void)
{
    uint32_t sockets = FLEXSC_NR_LOANS;

    settings.ring_kb = DEFAULT_RING_KB;
    settings.min_batch = DEFAULT_MIN_BATCH;
    if (flexsc__read_number("FLEXSC_SOCKETS", 1, MAX_SOCKETS, &sockets) ||
        flexsc__read_number("FLEXSC_RING_KB", 1, MAX_RING_KB, &settings.ring_kb) ||
        read_min_batch(&settings.min_batch))
        _exit(CANNOT_RUN);
    if (!find_stats_path(stats_path)) {
        flexsc__say(NAME, "FLEXSC_STATS is too long", getenv("FLEXSC_STATS"));
        _exit(CANNOT_RUN);
    }
    required = flexsc_is_required();
    must_account |= is_the_command();
    settings.keeps_count = required || *stats_path;
    settings.max_loans = sockets;
}

__attribute__((constructor)) static void start(void)
{
    read_settings();
    if (!settings.keeps_count)
        return;
    is_go = is_written_in_go("/proc/self/exe");
    pthread_atfork(NULL, NULL, begin_account);
    begin_account();
}
