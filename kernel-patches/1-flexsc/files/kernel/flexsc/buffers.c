// SPDX-License-Identifier: GPL-2.0
/*
 * Choosing a receive's buffer when its data has come, so that an idle
 * connection holds none.
 */
#include "buffers.h"
#include "context.h"

/* Returns false if none is on offer. The call keeps the one that it gets. */
bool flexsc_pick_buffer(struct flexsc_call *call)
{
	struct flexsc_ctx *ctx = call->ctx;
	struct flexsc_control *control = ctx->control;
	u32 head = READ_ONCE(ctx->buffers_head);
	u64 address;

	do {
		/* Pairs with the owner's release, after it filled the slot. */
		if (head == smp_load_acquire(&control->buffers_tail))
			return false;
		address = READ_ONCE(control->buffers[head % FLEXSC_NR_BUFFERS]);
	} while (!try_cmpxchg(&ctx->buffers_head, &head, head + 1));

	call->args[1] = address;
	call->flags &= ~FLEXSC_ENTRY_PICK_BUFFER;
	call->outcome |= FLEXSC_OUTCOME_BUFFER;
	return true;
}
