/* SPDX-License-Identifier: MIT */
/*
 * The process's statistics, for $FLEXSC_STATS and flexsc-top. Its line in the file is provisional
 * until it exits.
 */
#ifndef FLEXSC_STATS_H
#define FLEXSC_STATS_H

#include "loop.h"

/* Whether there is a file to write. */
extern bool flexsc__keeps_stats __attribute__((visibility("hidden")));

/* Adds a new loop to the statistics. `loop` is NULL if no engine could be started. */
void flexsc__stats_add(struct flexsc__loop *loop, struct flexsc__choice choice);
void flexsc__stats_remove(struct flexsc__loop *loop);
/* Rewrites the provisional line if that is due. A loop calls this at each turn. */
void flexsc__stats_refresh(const struct flexsc__loop *loop);
/* Counts requests that the program serves, with or without posting, and refreshes the line. */
void flexsc__stats_note_requests(struct flexsc__meter *meter, unsigned count, bool posted);
/* Returns when a sleeping loop must wake to write its counts, or NEVER if the line has them all. */
uint64_t flexsc__stats_due(const struct flexsc__loop *loop);

#endif
