// SPDX-License-Identifier: GPL-2.0
/*
 * Chains: each call runs after the one before it has succeeded.
 *
 * The next call is queued like any other, so a batch's chains run stage by
 * stage, and each stage's code is fetched once. The first call's entry stays
 * busy until the chain ends, because its index stands for the whole chain in
 * the completion ring and in a cancellation.
 */
#include "chain.h"
#include "complete.h"
#include "intake.h"
#include "stats.h"

/*
 * Returns true if @call moved less than it was asked to, which ends its chain.
 * A call that forwards a count above zero is exempt, since the later calls are
 * given that count.
 */
bool flexsc_moved_too_little(const struct flexsc_call *call)
{
	const struct flexsc_op *op = flexsc_op(call);

	if (!op->length || ((call->flags & FLEXSC_ENTRY_FORWARD) && call->result))
		return false;
	return call->result < op->length(call);
}

static void flexsc_forward(const struct flexsc_call *from)
{
	for (struct flexsc_call *call = from->then; call; call = call->then) {
		int taken = flexsc_taken_arg(call);

		if (taken >= 0) {
			call->args[array_index_nospec(taken, FLEXSC_MAX_ARGS)] = from->result;
			flexsc_classify(from->ctx, call);
		}
		if (call->flags & FLEXSC_ENTRY_FORWARD)
			break;
	}
}

static void flexsc_skip(struct flexsc_call *call, int error)
{
	if (error == -ECANCELED)
		flexsc_count(skipped, 1);
	else
		flexsc_count(not_executed, 1);
	call->result = error;
	call->outcome = FLEXSC_OUTCOME_NOT_EXECUTED;
}

/*
 * Applies the result of @call to the next call of its chain. Returns true if
 * that call still has to run, and false if it now has its own result.
 */
static bool flexsc_pass_on(const struct flexsc_call *call)
{
	struct flexsc_call *next = call->then;

	/* The next call was fused with @call. If it holds a file, it has more to send. */
	if (next->file || next->route == FLEXSC_ROUTE_FUSED)
		return next->file;

	if (IS_ERR_VALUE(call->result) || call->is_short) {
		flexsc_skip(next, -ECANCELED);
		return false;
	}
	if (call->flags & FLEXSC_ENTRY_FORWARD)
		flexsc_forward(call);
	if (!next->policy)
		flexsc_skip(next, -ENOSYS);
	return next->policy;
}

/*
 * Moves a chain on past @call, which has its result. Returns the next call to
 * queue, or NULL if the chain has ended and only its first call is left to
 * report.
 *
 * flexsc_cancel() walks the chain too, under ctx->lock, so the caller holds
 * that lock. The exception is the owner in local mode, where no other thread
 * runs flexsc_cancel().
 */
struct flexsc_call *flexsc_chain_advance(struct flexsc_call *call)
{
	struct flexsc_call *first = call->first;
	struct flexsc_ctx *ctx = call->ctx;

	lockdep_assert(lockdep_is_held(&ctx->lock) ||
		       (!ctx->remote && current == ctx->owner));
	for (;;) {
		struct flexsc_call *next = call->then;
		bool runs = next && flexsc_pass_on(call);

		first->then = next;
		if (call != first) {
			call->first = NULL;
			call->then = NULL;
			flexsc_report(ctx, call);
		}
		if (!next)
			first->first = NULL;
		if (runs || !next)
			return next;
		call = next;
	}
}
