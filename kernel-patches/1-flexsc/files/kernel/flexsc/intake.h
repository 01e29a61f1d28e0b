/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_INTAKE_H
#define _KERNEL_FLEXSC_INTAKE_H

#include <linux/log2.h>
#include <linux/nospec.h>

#include "context.h"
#include "policy.h"
#include "stats.h"

/* Bounds the time spent with interrupts off. A chain may run past it. */
#define FLEXSC_MAX_INTAKE	256U
static_assert(ilog2(FLEXSC_MAX_INTAKE + FLEXSC_MAX_CHAIN) < FLEXSC_BATCH_BUCKETS);

bool flexsc_intake(struct flexsc_ctx *ctx);

static inline u32 flexsc_sq_word(const struct flexsc_ctx *ctx, u32 position)
{
	return READ_ONCE(ctx->sq[position & (ctx->sq_size - 1)]);
}

/* Whether a word of the ring names a free entry. If so, it is safe as an index. */
static __always_inline bool flexsc_is_free(const struct flexsc_ctx *ctx, u32 *word)
{
	if (unlikely(*word >= ctx->nr_entries))
		return false;
	*word = array_index_nospec(*word, ctx->nr_entries);
	return likely(ctx->calls[*word].state == FLEXSC_CALL_FREE);
}

static inline void flexsc_note_intake(struct flexsc_ctx *ctx, u32 head, u32 posted)
{
	WRITE_ONCE(ctx->sq_head, head);
	/* Pairs with the owner's acquire, before it reuses the slots. */
	smp_store_release(&ctx->control->sq_head, head);
	if (posted) {
		ctx->nr_posted += posted;
		flexsc_count(posted, posted);
		flexsc_count(batches[ilog2(posted)], 1);
	}
}

/* Again after an argument has changed. */
static inline void flexsc_classify(const struct flexsc_ctx *ctx, struct flexsc_call *call)
{
	u8 policy = flexsc_policy(call->nr, call->args);

	call->policy = policy;
	if (likely((policy & FLEXSC_TRIED) && ctx->parking))
		call->route = FLEXSC_ROUTE_TRY;
	else
		call->route = FLEXSC_ROUTE_THREAD;
}

#endif
