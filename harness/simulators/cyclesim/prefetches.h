/* SPDX-License-Identifier: MIT */
/* Finds the addresses of prefetch instructions, which QEMU takes for no-ops. */
#ifndef CYCLESIM_PREFETCHES_H
#define CYCLESIM_PREFETCHES_H

#include "../api.h"
#include "machine.h"

/* While this is not 0, call prefetches_make() at the next access or the next block's start. */
extern unsigned prefetches_waiting;

/*
 * Watches a prefetch instruction, the rest of whose block is from `next` to `end`. `hint` is
 * storage that lasts as long as the block.
 */
void prefetches_watch(struct qemu_plugin_insn *insn, const struct op *next, const struct op *end,
                      struct hint *hint);
void prefetches_make(void);

#endif
