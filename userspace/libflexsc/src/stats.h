/* SPDX-License-Identifier: MIT */
/* The line that a process appends to $FLEXSC_STATS when it exits. */
#ifndef FLEXSC_STATS_H
#define FLEXSC_STATS_H

#include "core.h"

void flexsc__stats_add(struct flexsc__core *core);
void flexsc__stats_remove(struct flexsc__core *core);

#endif
