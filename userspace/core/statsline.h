/* SPDX-License-Identifier: MIT */
/* The format of $FLEXSC_STATS, which every library writes. */
#ifndef FLEXSC_STATSLINE_H
#define FLEXSC_STATSLINE_H

#include "engines.h"

#define LONGEST_DRAFT_INTERVAL_MS 100

/* The time to a busy process's next draft. It starts short, so that even brief work shows. */
static inline uint64_t flexsc__next_interval(uint64_t *ns)
{
    const uint64_t first = 1000000, longest = LONGEST_DRAFT_INTERVAL_MS * first;

    return *ns = !*ns ? first : *ns < longest / 2 ? 2 * *ns : longest;
}

/* Why a process posted little or nothing. Programs read the code, and people the text. */
struct reason {
    const char *code, *text;
};

#define TOO_LIGHT "the load was too light to batch"
#define NO_REASON ((struct reason){"", ""})
#define LIGHT_LOAD ((struct reason){"light_load", TOO_LIGHT})
#define UNSUPPORTED(text) ((struct reason){"unsupported", text})

struct flexsc__field {
    const char *name;
    uint64_t value;
};

/* What a line says. No text in it needs escaping. */
struct flexsc__report {
    struct flexsc__counts counts;
    struct flexsc__choice choice;
    struct reason reason;
    const struct flexsc__field *more; /* NULL, or it ends with a NULL name */
};

/* Where a process's provisional line is. One that is killed leaves that line behind. */
struct flexsc__draft {
    uint64_t end; /* 0 if there is none */
};

struct flexsc__stats_file {
    char path[PATH_MAX]; /* empty if there is none */
    bool is_kept;
    int fd;
    uint64_t device, inode;
};

void flexsc__add_counts(struct flexsc__counts *sum, const struct flexsc__counts *counts);

/* One line on standard error. */
void flexsc__say(const char *who, const char *problem, const char *cause);

/* Holds the file open, for a process that may be about to lose the right to open it. */
void flexsc__keep_stats(struct flexsc__stats_file *file);

typedef int flexsc__writer(int fd, struct flexsc__draft *draft,
                           const struct flexsc__report *report);

/* Adds the provisional line, or rewrites it. One from before an exec counts. */
flexsc__writer flexsc__draft_stats;
/* Turns it into spaces, which a reader of JSON skips. */
flexsc__writer flexsc__withdraw_stats;
/* Withdraws it, and adds the final line. */
flexsc__writer flexsc__append_stats;

/* Runs one of those three on the file. Returns 0 or a negative error number. */
int flexsc__write_stats(const struct flexsc__stats_file *file, flexsc__writer *write,
                        struct flexsc__draft *draft, const struct flexsc__report *report);

#endif
