// SPDX-License-Identifier: MIT
/* Messages, and the line for $FLEXSC_STATS. */
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "runtime.h"

static struct iovec piece(const char *text)
{
    size_t length = 0;

    while (text[length])
        length++;
    return (struct iovec){(void *)text, length};
}

void complain(const char *problem, const char *cause)
{
    struct iovec line[] = {piece("flexsc-threads: "), piece(problem), piece(": "), piece(cause),
                           piece("\n")};

    RAW(SYS_writev, STDERR_FILENO, line, sizeof(line) / sizeof(*line));
}

void give_up(const char *problem, const char *cause)
{
    complain(problem, cause);
    RAW(SYS_exit_group, CANNOT_RUN);
    __builtin_unreachable();
}

void add_tally(struct tally *sum, const struct tally *tally)
{
    sum->switches += tally->switches;
    sum->steals += tally->steals;
    sum->evictions += tally->evictions;
    sum->trips_home += tally->trips_home;
    sum->tls_traps += tally->tls_traps;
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
    if (*settings.stats_path && !is_kept() &&
        (kept_fd = flexsc__open_stats(settings.stats_path)) >= 0)
        RAW(SYS_fstat, kept_fd, &kept);
}

/* At the call, not in a destructor, so that a process that leaves by _exit() is counted too. */
void report_stats(void)
{
    if (!*settings.stats_path || RAW(SYS_getpid) != process.pid || EXCHANGE(process.reported, true))
        return;

    lock(&process.lock);
    struct flexsc__counts counts = process.counts;
    struct tally tally = process.tally;

    for (unsigned i = 0; i < process.nr_carriers; i++) {
        flexsc__add_counts(&counts, &carrier_at(i)->core.counts);
        add_tally(&tally, &carrier_at(i)->tally);
    }
    unlock(&process.lock);

    const struct flexsc__field more[] = {
        {"switches", tally.switches},   {"steals", tally.steals},
        {"evictions", tally.evictions}, {"trips_home", tally.trips_home},
        {"tls_traps", tally.tls_traps}, {NULL, 0},
    };

    if (flexsc__append_stats(is_kept() ? kept_fd : flexsc__open_stats(settings.stats_path), &counts,
                             more))
        complain("cannot write the FLEXSC_STATS file", settings.stats_path);
}
