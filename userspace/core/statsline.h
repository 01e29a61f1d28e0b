/* SPDX-License-Identifier: MIT */
/* The format of $FLEXSC_STATS, which every library writes. */
#ifndef FLEXSC_STATSLINE_H
#define FLEXSC_STATSLINE_H

#include "engines.h"

#define LONGEST_DRAFT_INTERVAL_MS 100

/*
 * Advances and returns the interval between a busy process's drafts (provisional lines). The
 * interval starts short and doubles, so that even brief work shows in the file.
 */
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

/* The contents of one line. Its texts are written as they are, so none may need JSON escapes. */
struct flexsc__report {
    struct flexsc__counts counts;
    struct flexsc__choice choice;
    struct reason reason;
    const struct flexsc__field *more; /* further fields, ended by a NULL name; or NULL */
};

/*
 * The position of a process's draft: a provisional line of fixed length, which is rewritten in
 * place. A process that is killed leaves its draft behind.
 */
struct flexsc__draft {
    uint64_t end; /* the offset just past it, or 0 if there is no draft */
};

struct flexsc__stats_file {
    char path[PATH_MAX]; /* empty if there is no file */
    bool is_kept;
    int fd;
    uint64_t device, inode;
};

void flexsc__add_counts(struct flexsc__counts *sum, const struct flexsc__counts *counts);

/* Writes "who: problem: cause" to standard error. */
void flexsc__say(const char *who, const char *problem, const char *cause);

/* Holds the file open, for a process that may be about to lose the right to open it. */
void flexsc__keep_stats(struct flexsc__stats_file *file);

typedef int flexsc__writer(int fd, struct flexsc__draft *draft,
                           const struct flexsc__report *report);

/* Adds the draft, or rewrites it. A draft that the process wrote before an exec is reused. */
flexsc__writer flexsc__draft_stats;
/* Overwrites the draft with spaces, which a reader of JSON skips. */
flexsc__writer flexsc__withdraw_stats;
/* Withdraws the draft, and appends the final line. */
flexsc__writer flexsc__append_stats;

/* Runs one of the three writers above on the file. Returns 0 or a negative error number. */
int flexsc__write_stats(const struct flexsc__stats_file *file, flexsc__writer *write,
                        struct flexsc__draft *draft, const struct flexsc__report *report);

#endif
