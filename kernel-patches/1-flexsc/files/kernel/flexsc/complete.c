// SPDX-License-Identifier: GPL-2.0
/*
 * The completion ring: publishing results.
 *
 * The kernel fills the result and a ring slot, then stores cq_tail with
 * release semantics; the owner loads it with acquire.
 */
#include "chain.h"
#include "complete.h"
#include "park.h"
#include "stats.h"

/*
 * Finishes @call, which has its result. If its chain has another call to run,
 * queues that call. Otherwise puts @call, or the first call of its chain, in
 * the completion ring. The caller follows up with flexsc_publish().
 */
void flexsc_complete(struct flexsc_ctx *ctx, struct flexsc_call *call)
	__must_hold(&ctx->lock)
{
	if (call->first) {
		struct flexsc_call *first = call->first, *next = flexsc_chain_advance(call);

		if (next) {
			flexsc_enqueue(ctx, next);
			return;
		}
		call = first;
	}
	flexsc_report(ctx, call);
	flexsc_announce_entry(ctx, call->index);
}

/*
 * Completes, parks or requeues each call of @batch that has been executed, and
 * returns the other calls to their queues. Only @running, the call that is in
 * progress if there is one, stays in the batch.
 */
void flexsc_commit_batch(struct flexsc_ctx *ctx, struct flexsc_batch *batch,
			 struct flexsc_call *running)
	__must_hold(&ctx->lock)
{
	struct list_head *pos = batch->calls.next, *end = batch->next;
	unsigned int executed = 0;

	lockdep_assert_held(&ctx->lock);
	while (pos != end) {
		struct flexsc_call *call = list_entry(pos, struct flexsc_call, link);

		pos = pos->next;
		call->blocked = NULL;
		if (likely(call->step == FLEXSC_STEP_COMPLETE)) {
			executed += !(call->outcome & FLEXSC_OUTCOME_NOT_EXECUTED);
			flexsc_complete(ctx, call);
		} else if (call->step == FLEXSC_STEP_PARK) {
			flexsc_park(call);
		} else {
			flexsc_enqueue(ctx, call);
		}
	}
	flexsc_publish(ctx);

	/* Put the other calls back at the front and in order, as if never claimed. */
	for (pos = batch->calls.prev; end != &batch->calls;) {
		struct flexsc_call *call = list_entry(pos, struct flexsc_call, link);
		struct flexsc_queue *queue = flexsc_queue_for(ctx, call);

		pos = pos->prev;
		if (call != running) {
			list_add(&call->link, &queue->calls);
			WRITE_ONCE(queue->count, queue->count + 1);
		}
		if (&call->link == end)
			break;
	}

	flexsc_batch_init(batch);
	if (running) {
		list_add(&running->link, &batch->calls);
		batch->next = &running->link;
	}

	flexsc_count_executed(ctx, executed);
}
