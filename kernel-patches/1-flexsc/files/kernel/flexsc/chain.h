/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_CHAIN_H
#define _KERNEL_FLEXSC_CHAIN_H

#include "call.h"

bool flexsc_moved_too_little(const struct flexsc_call *call);
struct flexsc_call *flexsc_chain_advance(struct flexsc_call *call);

/*
 * Records whether @call, which is complete, was short. That may read user
 * memory, so the executor does it before it takes ctx->lock.
 */
static inline void flexsc_note_if_short(struct flexsc_call *call)
{
	if (call->then)
		call->is_short = call->result >= 0 && flexsc_moved_too_little(call);
}

static inline int flexsc_taken_arg(const struct flexsc_call *call)
{
	return (call->flags >> FLEXSC_ENTRY_TAKE_SHIFT) - 1;
}

#endif
