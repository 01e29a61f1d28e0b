/* SPDX-License-Identifier: MIT */
/* Attributes the cores' counts to the region that the last mark chose, and to a profile. */
#ifndef CYCLESIM_ACCOUNTING_H
#define CYCLESIM_ACCOUNTING_H

#include "machine.h"

/* When the first core's clock reaches this, it must call accounting_turn_to(). */
extern uint64_t accounting_next_point;

/* Settles a core's counts. Call it between two instructions that differ in mode or site. */
void accounting_turn_to(unsigned core, const struct op *next);
/* Ends the current region and applies a mark. `time` is the machine's, in slots. */
void accounting_mark(unsigned mark, uint64_t time);
/* Returns the number of a new site, or 0 if there is no room. */
uint32_t accounting_add_site(uint64_t address);

#endif
