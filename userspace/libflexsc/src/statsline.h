/* SPDX-License-Identifier: MIT */
/* The format of $FLEXSC_STATS, which every library writes. */
#ifndef FLEXSC_STATSLINE_H
#define FLEXSC_STATSLINE_H

#include "core.h"

struct flexsc__field {
    const char *name;
    uint64_t value;
};

void flexsc__add_counts(struct flexsc__counts *sum, const struct flexsc__counts *counts);

/* Returns a descriptor or a negative error number. */
int flexsc__open_stats(const char *path);
/* Takes what that returned, and closes it. `more` ends with a NULL name. */
int flexsc__append_stats(int fd, const struct flexsc__counts *counts,
                         const struct flexsc__field *more);

#endif
