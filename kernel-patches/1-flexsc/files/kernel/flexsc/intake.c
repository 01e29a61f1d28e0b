// SPDX-License-Identifier: GPL-2.0
/*
 * The submission ring: taking calls and cancellations in.
 *
 * The owner fills entries and ring slots, then stores sq_tail with release
 * semantics; flexsc_intake() loads it with acquire. For FLEXSC_NEED_WAKEUP see
 * flexsc_release_core().
 *
 * User space can rewrite shared memory at any time. Each field is therefore
 * read once, and the kernel never reads back what it wrote there.
 */
#include <linux/log2.h>
#include <linux/nospec.h>
#include <linux/sched/signal.h>

#include "chain.h"
#include "complete.h"
#include "intake.h"
#include "park.h"
#include "stats.h"
#include "worker.h"

/*
 * The most ring slots that one flexsc_intake() reads, which bounds the time
 * spent with interrupts off. A chain that has begun is read to its end.
 */
#define FLEXSC_MAX_INTAKE	256U
static_assert(ilog2(FLEXSC_MAX_INTAKE + FLEXSC_MAX_CHAIN) < FLEXSC_BATCH_BUCKETS);

#define FLEXSC_TAKES		(U8_MAX << FLEXSC_ENTRY_TAKE_SHIFT)
/* The entry flags that are valid only if the call's row of calls.def lists them. */
#define FLEXSC_LISTED_FLAGS	(FLEXSC_ENTRY_DONT_WAIT | FLEXSC_ENTRY_PICK_BUFFER)

static u32 flexsc_sq_word(const struct flexsc_ctx *ctx, u32 position)
{
	return READ_ONCE(ctx->sq[position & (ctx->sq_size - 1)]);
}

/*
 * Returns true if *@word, from the submission ring, is the index of a free
 * entry. *@word is then safe to use as an index, even speculatively.
 */
static __always_inline bool flexsc_is_free(const struct flexsc_ctx *ctx, u32 *word)
{
	if (unlikely(*word >= ctx->nr_entries))
		return false;
	*word = array_index_nospec(*word, ctx->nr_entries);
	return likely(flexsc_call_at(ctx, *word)->state == FLEXSC_CALL_FREE);
}

/* @so_far is the union of the flags of the earlier calls in @call's chain. */
static bool flexsc_flags_are_valid(const struct flexsc_call *call, u8 so_far)
{
	u8 listed = call->policy ? flexsc_op(call)->entry_flags : 0;
	int taken = flexsc_taken_arg(call);

	if (taken >= 0 && (taken >= FLEXSC_MAX_ARGS || !(so_far & FLEXSC_ENTRY_FORWARD)))
		return false;
	return !(call->flags & FLEXSC_LISTED_FLAGS & ~listed);
}

/* Returns false if the entry is malformed. */
static __always_inline bool flexsc_copy_entry(struct flexsc_ctx *ctx, u32 index, u8 so_far)
{
	struct flexsc_entry *entry = &ctx->entries[index];
	struct flexsc_call *call = flexsc_call_at(ctx, index);
	u8 nargs = READ_ONCE(entry->nargs), status = READ_ONCE(entry->status);
	u8 flags = READ_ONCE(entry->flags);

	call->nr = READ_ONCE(entry->nr);
	call->args[0] = READ_ONCE(entry->args[0]);
	call->args[1] = READ_ONCE(entry->args[1]);
	call->args[2] = READ_ONCE(entry->args[2]);
	call->args[3] = READ_ONCE(entry->args[3]);
	call->args[4] = READ_ONCE(entry->args[4]);
	call->args[5] = READ_ONCE(entry->args[5]);
	WRITE_ONCE(entry->status, FLEXSC_STATUS_BUSY);
	call->flags = flags;
	call->outcome = 0;
	call->state = FLEXSC_CALL_ACTIVE;
	call->cancel = false;

	if (unlikely(nargs != FLEXSC_MAX_ARGS)) {
		for (unsigned int i = nargs; i < FLEXSC_MAX_ARGS; i++)
			call->args[i] = 0;
		if (nargs > FLEXSC_MAX_ARGS)
			status = FLEXSC_STATUS_FREE;
	}
	flexsc_classify(ctx, call);
	trace_flexsc_submit(call);

	return likely(status == FLEXSC_STATUS_SUBMITTED) &&
	       (!(flags & (FLEXSC_TAKES | FLEXSC_LISTED_FLAGS)) ||
		flexsc_flags_are_valid(call, so_far));
}

/* Completes @call with @error without running it, and skips the rest of its chain. */
static noinline void flexsc_reject(struct flexsc_call *call, int error)
{
	flexsc_count(not_executed, 1);
	call->result = error;
	call->outcome = FLEXSC_OUTCOME_NOT_EXECUTED;
	flexsc_complete(call->ctx, call);
	flexsc_publish(call->ctx);
}

/*
 * Queues a new call, or rejects it. A receive that picks its buffer does not go
 * straight to the run list. It queues with the woken calls, which the owner
 * takes only FLEXSC_MAX_WOKEN at a time.
 */
static __always_inline void flexsc_submit(struct flexsc_ctx *ctx,
					  struct flexsc_call *call, bool valid)
{
	if (unlikely(!valid || !call->policy))
		flexsc_reject(call, valid ? -ENOSYS : -EINVAL);
	else if (flexsc_is_for_owner(ctx, call) && !(call->flags & FLEXSC_ENTRY_PICK_BUFFER))
		flexsc_run_list_add(&ctx->run_list, call);
	else
		flexsc_enqueue(ctx, call);
}

/*
 * Takes the calls that are linked to @first, from position *@head on. Returns
 * false if the chain is malformed, and then none of it runs.
 */
static __always_inline bool flexsc_take_chain(struct flexsc_ctx *ctx,
					      struct flexsc_call *first, u32 *head, u32 tail)
{
	u32 end = *head + min_t(u32, tail - *head, FLEXSC_MAX_CHAIN - 1);
	struct flexsc_call *last = first;
	u8 so_far = first->flags;
	bool valid = true;

	flexsc_count(chains, 1);
	first->first = first;
	do {
		u32 index = flexsc_sq_word(ctx, *head);
		struct flexsc_call *call;

		if (unlikely(*head == end)) {
			ctx->too_long = *head != tail;
			return false;
		}
		if (!flexsc_is_free(ctx, &index))
			return false;
		++*head;

		call = flexsc_call_at(ctx, index);
		if (unlikely(!flexsc_copy_entry(ctx, index, so_far)))
			valid = false;
		so_far |= call->flags;
		call->first = first;
		last->then = call;
		last = call;
	} while (last->flags & FLEXSC_ENTRY_LINK);
	return valid;
}

/*
 * Handles a word of the submission ring that does not name a free entry, and so
 * must be a cancellation. A call that is queued or running checks call->cancel
 * before it sleeps, so only a parked or blocked call has to be woken.
 */
static noinline void flexsc_cancel(struct flexsc_ctx *ctx, u32 word)
{
	u32 index = word & ~FLEXSC_SQ_CANCEL;
	struct flexsc_call *call;

	if (index == word || index >= ctx->nr_entries) {
		ctx->corrupt = true;
		return;
	}
	call = flexsc_call_at(ctx, array_index_nospec(index, ctx->nr_entries));
	if (call->state == FLEXSC_CALL_FREE)
		return;

	for (; call; call = call->then) {
		WRITE_ONCE(call->cancel, true);
		WRITE_ONCE(ctx->entries[call->index].status, FLEXSC_STATUS_CANCEL);
		if (call->state == FLEXSC_CALL_PARKED)
			flexsc_unpark(call);
		else if (call->blocked)
			set_notify_signal(call->blocked->task);
	}
}

/* Takes in what the submission ring holds. Returns true if it left some for later. */
bool flexsc_intake(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	/* Pairs with the owner's release, after it filled the entries. */
	u32 tail = smp_load_acquire(&ctx->control->sq_tail);
	u32 head = ctx->sq_head, others = 0, end, posted;

	lockdep_assert_held(&ctx->lock);
	if (head == tail)
		return false;
	if (unlikely(tail - head > ctx->sq_size)) {
		ctx->corrupt = true;
		others = tail - head;
		head = tail;
	}

	end = head + min_t(u32, tail - head, FLEXSC_MAX_INTAKE);
	while ((s32)(end - head) > 0) {
		u32 word = flexsc_sq_word(ctx, head++);
		struct flexsc_call *call;
		bool valid;

		if (!flexsc_is_free(ctx, &word)) {
			flexsc_cancel(ctx, word);
			others++;
			continue;
		}
		call = flexsc_call_at(ctx, word);
		valid = flexsc_copy_entry(ctx, word, 0);
		if (unlikely(ctx->too_long)) {
			ctx->too_long = false;
			valid = false;
		}
		if ((call->flags & FLEXSC_ENTRY_LINK) && !flexsc_take_chain(ctx, call, &head, tail))
			valid = false;
		flexsc_submit(ctx, call, valid);
	}

	posted = head - ctx->sq_head - others;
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
