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

/* The caller follows up with flexsc_publish(). */
static __always_inline void flexsc_complete(struct flexsc_ctx *ctx,
					    struct flexsc_call *call)
{
	u32 index = call->index;
	struct flexsc_entry *entry = &ctx->entries[index];

	trace_flexsc_complete(call);
	call->state = FLEXSC_CALL_FREE;
	WRITE_ONCE(entry->result, call->result);
	WRITE_ONCE(entry->outcome, call->outcome);
	/* Pairs with the acquire of an owner that polls the entry itself. */
	smp_store_release(&entry->status, FLEXSC_STATUS_DONE);
	WRITE_ONCE(ctx->cq[ctx->cq_tail++ & (ctx->cq_size - 1)], index);
}

static void flexsc_publish(struct flexsc_ctx *ctx)
{
	/* Pairs with the owner's acquire, before it reads the ring. */
	smp_store_release(&ctx->control->cq_tail, ctx->cq_tail);
}

static noinline void flexsc_reject(struct flexsc_call *call, int error)
{
	flexsc_count(not_executed, 1);
	call->result = error;
	call->outcome = FLEXSC_OUTCOME_NOT_EXECUTED;
	flexsc_complete(call->ctx, call);
	flexsc_publish(call->ctx);
}

static void flexsc_submit(struct flexsc_ctx *ctx, struct flexsc_call *call,
			  struct flexsc_entry *entry)
{
	u8 nargs = READ_ONCE(entry->nargs), flags = READ_ONCE(entry->flags);
	u32 nr = READ_ONCE(entry->nr);
	u8 policy;

	call->nr = nr;
	call->flags = flags;
	call->args[0] = READ_ONCE(entry->args[0]);
	call->args[1] = READ_ONCE(entry->args[1]);
	call->args[2] = READ_ONCE(entry->args[2]);
	call->args[3] = READ_ONCE(entry->args[3]);
	call->args[4] = READ_ONCE(entry->args[4]);
	call->args[5] = READ_ONCE(entry->args[5]);
	for (unsigned int i = nargs; unlikely(i < FLEXSC_MAX_ARGS); i++)
		call->args[i] = 0;
	trace_flexsc_submit(call);

	if (unlikely(READ_ONCE(entry->status) != FLEXSC_STATUS_SUBMITTED ||
		     nargs > FLEXSC_MAX_ARGS || (flags & ~FLEXSC_ENTRY_KEEP_SIGNAL))) {
		flexsc_reject(call, -EINVAL);
		return;
	}

	policy = flexsc_policy(nr, call->args);
	if (unlikely(!policy)) {
		flexsc_reject(call, -ENOSYS);
		return;
	}

	WRITE_ONCE(entry->status, FLEXSC_STATUS_BUSY);
	call->policy = policy;
	call->outcome = 0;
	call->cancel = false;
	call->state = FLEXSC_CALL_ACTIVE;
	call->parkable = (policy & FLEXSC_SOCKET) && ctx->parking;
	flexsc_enqueue(ctx, call);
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
		index = array_index_nospec(index, ctx->nr_entries);
		call = &ctx->calls[index];

		if (unlikely(word & FLEXSC_SQ_CANCEL)) {
			flexsc_cancel(ctx, call);
		} else if (unlikely(call->state != FLEXSC_CALL_FREE)) {
			ctx->corrupt = true;
		} else {
			flexsc_submit(ctx, call, &ctx->entries[index]);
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

/*
 * Acts on the calls that were executed, and gives back the others. Only
 * @running, the call that is in progress if there is one, stays in the batch.
 */
void flexsc_settle(struct flexsc_ctx *ctx, struct flexsc_batch *batch,
		   struct flexsc_call *running)
{
	struct list_head *pos = batch->calls.next, *end = batch->next;
	unsigned int executed = 0;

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

	/* At the front and in order, as if they had never been claimed. */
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

	flexsc_count(executed, executed);
	if (smp_processor_id() != task_cpu(ctx->owner))
		flexsc_count(executed_off_owner, executed);
}
