// SPDX-License-Identifier: GPL-2.0
/*
 * The rings: taking calls in, and publishing their results.
 *
 * The owner fills an entry and a ring slot, then stores sq_tail with release
 * semantics; flexsc_intake() loads it with acquire. The kernel fills the
 * result and a ring slot, then stores cq_tail with release; the owner loads it
 * with acquire. For FLEXSC_NEED_WAKEUP see flexsc_release_core().
 *
 * User space can rewrite shared memory at any time. Each field is therefore
 * read once, and the kernel never reads back what it wrote there.
 *
 * Everything here runs under ctx->lock.
 */
#include <linux/log2.h>
#include <linux/nospec.h>
#include <linux/sched/signal.h>

#include "internal.h"

/* Bounds the time spent with interrupts off. */
#define FLEXSC_MAX_INTAKE	256

static struct flexsc_queue *flexsc_queue_for(const struct flexsc_call *call)
{
	struct flexsc_ctx *ctx = call->ctx;

	return call->parkable && !ctx->remote ? &ctx->for_owner :
						&ctx->for_workers;
}

void flexsc_enqueue(struct flexsc_call *call)
{
	struct flexsc_queue *queue = flexsc_queue_for(call);

	list_add_tail(&call->link, &queue->calls);
	WRITE_ONCE(queue->count, queue->count + 1);
}

/* The caller follows up with flexsc_publish(). */
static void flexsc_complete(struct flexsc_ctx *ctx, struct flexsc_call *call)
{
	struct flexsc_entry *entry = &ctx->entries[call->index];

	trace_flexsc_complete(call);
	if (unlikely(call->outcome & FLEXSC_OUTCOME_NOT_EXECUTED))
		flexsc_count(not_executed, 1);
	if (unlikely(call->outcome & FLEXSC_OUTCOME_CANCELLED))
		flexsc_count(cancelled, 1);

	call->state = FLEXSC_CALL_FREE;
	WRITE_ONCE(entry->result, call->result);
	WRITE_ONCE(entry->outcome, call->outcome);
	/* Pairs with the acquire of an owner that polls the entry itself. */
	smp_store_release(&entry->status, FLEXSC_STATUS_DONE);
	WRITE_ONCE(ctx->cq[ctx->cq_tail++ & (ctx->cq_size - 1)], call->index);
}

static void flexsc_publish(struct flexsc_ctx *ctx)
{
	/* Pairs with the owner's acquire, before it reads the ring. */
	smp_store_release(&ctx->control->cq_tail, ctx->cq_tail);
}

static void flexsc_reject(struct flexsc_call *call, int error)
{
	call->result = error;
	call->outcome = FLEXSC_OUTCOME_NOT_EXECUTED;
	flexsc_complete(call->ctx, call);
	flexsc_publish(call->ctx);
}

static void flexsc_submit(struct flexsc_ctx *ctx, struct flexsc_call *call)
{
	struct flexsc_entry *entry = &ctx->entries[call->index];
	u8 nargs = READ_ONCE(entry->nargs);

	call->nr = READ_ONCE(entry->nr);
	call->flags = READ_ONCE(entry->flags);
	memset(call->args, 0, sizeof(call->args));
	for (int i = 0; i < FLEXSC_MAX_ARGS && i < nargs; i++)
		call->args[i] = READ_ONCE(entry->args[i]);
	trace_flexsc_submit(call);

	if (unlikely(READ_ONCE(entry->status) != FLEXSC_STATUS_SUBMITTED ||
		     nargs > FLEXSC_MAX_ARGS ||
		     (call->flags & ~FLEXSC_ENTRY_KEEP_SIGNAL))) {
		flexsc_reject(call, -EINVAL);
		return;
	}

	call->policy = flexsc_policy(call);
	if (unlikely(!call->policy)) {
		flexsc_reject(call, -ENOSYS);
		return;
	}

	call->parkable = ctx->parking && (call->policy & FLEXSC_SOCKET);
	call->outcome = 0;
	call->cancel = false;
	call->state = FLEXSC_CALL_ACTIVE;
	WRITE_ONCE(entry->status, FLEXSC_STATUS_BUSY);
	flexsc_enqueue(call);
}

/*
 * A call that is queued or running sees the flag before it would sleep, so
 * only one that sleeps already needs more.
 */
static void flexsc_cancel(struct flexsc_ctx *ctx, struct flexsc_call *call)
{
	if (call->state == FLEXSC_CALL_FREE)
		return;

	WRITE_ONCE(call->cancel, true);
	WRITE_ONCE(ctx->entries[call->index].status, FLEXSC_STATUS_CANCEL);
	if (call->state == FLEXSC_CALL_PARKED)
		flexsc_unpark(call);
	else if (call->blocked)
		set_notify_signal(call->blocked->task);
}

/* Empties the submission ring. Returns true if it left some for later. */
bool flexsc_intake(struct flexsc_ctx *ctx)
{
	/* Pairs with the owner's release, after it filled the entries. */
	u32 tail = smp_load_acquire(&ctx->control->sq_tail);
	u32 head = ctx->sq_head, posted = 0, end;

	if (head == tail)
		return false;
	if (unlikely(tail - head > ctx->sq_size)) {
		ctx->corrupt = true;
		head = tail;
	}

	end = head + min_t(u32, tail - head, FLEXSC_MAX_INTAKE);
	for (; head != end; head++) {
		u32 word = READ_ONCE(ctx->sq[head & (ctx->sq_size - 1)]);
		u32 index = word & ~FLEXSC_SQ_CANCEL;
		struct flexsc_call *call;

		if (unlikely(index >= ctx->nr_entries)) {
			ctx->corrupt = true;
			continue;
		}
		call = &ctx->calls[array_index_nospec(index, ctx->nr_entries)];

		if (unlikely(word & FLEXSC_SQ_CANCEL)) {
			flexsc_cancel(ctx, call);
		} else if (unlikely(call->state != FLEXSC_CALL_FREE)) {
			ctx->corrupt = true;
		} else {
			flexsc_submit(ctx, call);
			posted++;
		}
	}

	WRITE_ONCE(ctx->sq_head, head);
	/* Pairs with the owner's acquire, before it reuses the slots. */
	smp_store_release(&ctx->control->sq_head, head);

	if (posted) {
		ctx->nr_posted += posted;
		flexsc_count(posted, posted);
		flexsc_count(batches[ilog2(posted)], 1);
	}
	return head != tail;
}
static_assert(ilog2(FLEXSC_MAX_INTAKE) < FLEXSC_BATCH_BUCKETS);

void flexsc_claim(struct flexsc_queue *queue, struct flexsc_batch *batch,
		  unsigned int max)
{
	struct list_head *last = &queue->calls;

	if (queue->count <= max) {
		list_splice_init(&queue->calls, &batch->todo);
		WRITE_ONCE(queue->count, 0);
		return;
	}

	for (unsigned int i = 0; i < max; i++)
		last = last->next;
	list_cut_position(&batch->todo, &queue->calls, last);
	WRITE_ONCE(queue->count, queue->count - max);
}

/* Acts on the calls that were executed, and gives back those that were not. */
void flexsc_settle(struct flexsc_ctx *ctx, struct flexsc_batch *batch)
{
	struct flexsc_call *call, *next;
	unsigned int executed = 0;

	list_for_each_entry_safe(call, next, &batch->executed, link) {
		call->blocked = NULL;
		if (likely(call->step == FLEXSC_STEP_COMPLETE)) {
			executed += !(call->outcome & FLEXSC_OUTCOME_NOT_EXECUTED);
			flexsc_complete(ctx, call);
		} else if (call->step == FLEXSC_STEP_PARK) {
			flexsc_park(call);
		} else {
			flexsc_enqueue(call);
		}
	}
	flexsc_publish(ctx);

	/* At the front and in order, as if they had never been claimed. */
	list_for_each_entry_safe_reverse(call, next, &batch->todo, link) {
		struct flexsc_queue *queue = flexsc_queue_for(call);

		list_add(&call->link, &queue->calls);
		WRITE_ONCE(queue->count, queue->count + 1);
	}
	flexsc_batch_init(batch);

	flexsc_count(executed, executed);
	if (smp_processor_id() != task_cpu(ctx->owner))
		flexsc_count(executed_off_owner, executed);
}
