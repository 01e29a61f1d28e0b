/* SPDX-License-Identifier: MIT */
/* The process's line in $FLEXSC_STATS. It is provisional until the process exits. */
#ifndef FLEXSC_STATS_H
#define FLEXSC_STATS_H

#include "engines.h"

extern bool flexsc__keeps_stats __attribute__((visibility("hidden")));

/* `core` is NULL if no engine could be had. */
void flexsc__stats_add(struct flexsc__core *core, struct flexsc__choice choice);
void flexsc__stats_remove(struct flexsc__core *core);
/* For each turn of a loop. It rewrites the line when that is due. */
void flexsc__stats_refresh(void);
/* The same, for requests that the program serves with or without posting. */
void flexsc__stats_note_requests(unsigned count, bool posted);

#endif
