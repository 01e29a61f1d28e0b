/* SPDX-License-Identifier: MIT */
/* The process's account, for $FLEXSC_STATS and flexsc-top. Its line is provisional until it exits.
 */
#ifndef FLEXSC_STATS_H
#define FLEXSC_STATS_H

#include "loop.h"

/* Whether there is a file to write. */
extern bool flexsc__keeps_stats __attribute__((visibility("hidden")));

/* `loop` is NULL if no engine could be had. */
void flexsc__stats_add(struct flexsc__loop *loop, struct flexsc__choice choice);
void flexsc__stats_remove(struct flexsc__loop *loop);
/* For each turn of a loop. It rewrites the line when that is due. */
void flexsc__stats_refresh(const struct flexsc__loop *loop);
/* The same, for requests that the program serves with or without posting. */
void flexsc__stats_note_requests(struct flexsc__meter *meter, unsigned count, bool posted);
/* When a loop that sleeps has to make a turn, or NEVER if the line has all its calls. */
uint64_t flexsc__stats_due(const struct flexsc__loop *loop);

#endif
