/* SPDX-License-Identifier: MIT */
/* The format of $FLEXSC_STATS, which every library writes. */
#ifndef FLEXSC_STATSLINE_H
#define FLEXSC_STATSLINE_H

#include "core.h"

struct flexsc__field {
    const char *name;
    uint64_t value;
    const char *text; /* in place of the value. It needs no escaping. */
};

/* Where a process's provisional line is. One that is killed leaves that line behind. */
struct flexsc__draft {
    uint64_t end; /* 0 if there is none */
};

void flexsc__add_counts(struct flexsc__counts *sum, const struct flexsc__counts *counts);

/* One line on standard error. */
void flexsc__say(const char *who, const char *problem, const char *cause);

/* Returns a descriptor or a negative error number. */
int flexsc__open_stats(const char *path);

/* `more` may be NULL, or ends with a NULL name. Returns 0 or a negative error number. */
typedef int flexsc__writer(int fd, struct flexsc__draft *draft, const struct flexsc__counts *counts,
                           const struct flexsc__field *more);

/* Adds the provisional line, or rewrites it. One from before an exec counts. */
flexsc__writer flexsc__draft_stats;
/* Turns it into spaces, which a reader of JSON skips. */
flexsc__writer flexsc__withdraw_stats;
/* Withdraws it, and adds the final line. */
flexsc__writer flexsc__append_stats;

#endif
