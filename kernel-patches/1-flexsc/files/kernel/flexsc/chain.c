// SPDX-License-Identifier: GPL-2.0
/*
 * Chains: each call runs after the one before it has succeeded.
 *
 * The next call is queued like any other, so a batch's chains run stage by
 * stage, and each stage's code is fetched once. The first call's entry stays
 * busy to the end, since it is the one that completes and that is cancelled.
 */
#include "chain.h"
#include "complete.h"
#include "intake.h"
#include "stats.h"

/* A call that forwards its count may be short, since the next is told. */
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

/* Returns whether @call->then is left to run. If not, that has its result. */
static bool flexsc_pass_on(const struct flexsc_call *call)
{
	struct flexsc_call *next = call->then;

	/* Some or all of its data went out with @call's. */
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
 * @call has its result. Returns the call to queue, or NULL if the chain is over
 * and only the first is left to report.
 *
 * Cancelling walks the chain too. That is under ctx->lock, and in local mode
 * only the owner does it, so there the owner needs no lock for this.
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
