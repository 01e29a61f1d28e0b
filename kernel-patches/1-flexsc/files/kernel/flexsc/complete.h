/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_COMPLETE_H
#define _KERNEL_FLEXSC_COMPLETE_H

#include "stats.h"
#include "trace.h"

void flexsc_complete(struct flexsc_ctx *ctx, struct flexsc_call *call);
void flexsc_commit_batch(struct flexsc_ctx *ctx, struct flexsc_batch *batch,
			 struct flexsc_call *running);

static inline void flexsc_count_executed(const struct flexsc_ctx *ctx, unsigned int calls)
{
	flexsc_count(executed, calls);
	if (current == ctx->owner)
		flexsc_count(executed_by_owner, calls);
	else if (raw_smp_processor_id() != task_cpu(ctx->owner))
		flexsc_count(executed_off_owner, calls);
}

/*
 * Puts the result in the entry and marks @call as free. The owner may then
 * reuse the entry, so the executor must not touch @call again.
 */
static __always_inline void flexsc_report(struct flexsc_ctx *ctx,
					  struct flexsc_call *call)
{
	struct flexsc_entry *entry = &ctx->entries[call->index];

	trace_flexsc_complete(call);
	call->state = FLEXSC_CALL_FREE;
	if (call->outcome & FLEXSC_OUTCOME_BUFFER)
		WRITE_ONCE(entry->args[1], call->args[1]);
	WRITE_ONCE(entry->result, call->result);
	WRITE_ONCE(entry->outcome, call->outcome);
	/* Pairs with the acquire of an owner that polls the entry itself. */
	smp_store_release(&entry->status, FLEXSC_STATUS_DONE);
}

static inline void flexsc_announce_entry(struct flexsc_ctx *ctx, u32 index)
	__must_hold(&ctx->lock)
{
	lockdep_assert_held(&ctx->lock);
	WRITE_ONCE(ctx->cq[ctx->cq_tail++ & (ctx->cq_size - 1)], index);
}

static inline void flexsc_publish(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	/* Pairs with the owner's acquire, before it reads the ring. */
	smp_store_release(&ctx->control->cq_tail, ctx->cq_tail);
}

#endif
