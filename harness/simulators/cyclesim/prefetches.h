/* SPDX-License-Identifier: MIT */
/* Finds the addresses of prefetch instructions, which QEMU takes for no-ops. */
#ifndef CYCLESIM_PREFETCHES_H
#define CYCLESIM_PREFETCHES_H

#include "../api.h"
#include "machine.h"

/* If there are any, call prefetches_make() at the next access, or as the next block starts. */
extern unsigned prefetches_waiting;

/* The rest of its block is from `next` to `end`. `hint` is room that lasts as long as the block. */
void prefetches_watch(struct qemu_plugin_insn *insn, const struct op *next, const struct op *end,
                      struct hint *hint);
void prefetches_make(void);

#endif
