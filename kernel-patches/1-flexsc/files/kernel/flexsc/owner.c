// SPDX-License-Identifier: GPL-2.0
/*
 * The calls that the owner runs itself, inside flexsc_wait(). They cost no
 * context switch, and none of them may wait for anything but the CPU.
 */
#include <linux/task_work.h>

#include "chain.h"
#include "complete.h"
#include "cores.h"
#include "guard.h"
#include "issue.h"
#include "owner.h"
#include "prefetch.h"
#include "stats.h"

/*
 * The most woken calls that one flexsc_owner_run() takes. Each may begin a
 * request, which takes a buffer, and whose data should still be in the CPU's
 * cache when the request's next call runs.
 */
#define FLEXSC_MAX_WOKEN	FLEXSC_NR_BUFFERS

static __always_inline enum flexsc_step flexsc_try(struct flexsc_call *call)
{
	cond_resched();

	if (!flexsc_may_start(call))
		return FLEXSC_STEP_COMPLETE;
	return flexsc_try_unless_audited(call, false);
}

/* The results of the calls that were tried without ctx->lock, to be committed under it. */
struct flexsc_results {
	struct flexsc_batch	unfinished;
	unsigned int		nr_links;	/* finished calls whose chains went on */
	unsigned int		nr_refused;
	u32			done[FLEXSC_LOCAL_CLAIM];
};

static void flexsc_leave_for_commit(struct flexsc_results *results,
				    struct flexsc_call *call, enum flexsc_step step)
{
	call->step = step;
	list_add_tail(&call->link, &results->unfinished.calls);
}

/*
 * Goes on with the chain of @call, which is complete. Returns the chain's first
 * call if the chain has ended, or NULL if one of its calls has yet to finish.
 */
static noinline struct flexsc_call *flexsc_follow_chain(struct flexsc_call *call,
							struct flexsc_results *results)
{
	struct flexsc_call *first = call->first;

	for (;;) {
		enum flexsc_step step = FLEXSC_STEP_THREAD;

		flexsc_note_if_short(call);
		call = flexsc_chain_advance(call);
		if (!call)
			return first;
		results->nr_links++;

		/*
		 * Queue the call, to run with the others of its kind. A call that
		 * takes a forwarded result runs at once instead, while the data
		 * that it works on is still in the CPU's cache.
		 */
		if (call->route == FLEXSC_ROUTE_TRY && flexsc_taken_arg(call) < 0) {
			flexsc_run_list_add(&call->ctx->run_list, call);
			return NULL;
		}
		if (call->route == FLEXSC_ROUTE_TRY)
			step = flexsc_try(call);
		if (step != FLEXSC_STEP_COMPLETE) {
			flexsc_leave_for_commit(results, call, step);
			return NULL;
		}
		results->nr_refused += call->outcome & FLEXSC_OUTCOME_NOT_EXECUTED;
	}
}

/*
 * Tries up to FLEXSC_LOCAL_CLAIM calls: first the rest of the group at *@group,
 * and then the next groups of the run list. Each result is written to its entry
 * at once, while the call and the entry are in the CPU's cache. Returns the
 * number of indices in results->done.
 */
static unsigned int flexsc_try_run_list(struct flexsc_ctx *ctx, struct flexsc_call **group,
					struct flexsc_results *results)
{
	struct flexsc_call *next = *group, *unfetched = next;
	u32 *done = results->done;

	for (int room = FLEXSC_LOCAL_CLAIM; room && next; room--) {
		struct flexsc_call *call = next;
		enum flexsc_step step;

		next = call->next;
		if (call == unfetched && next && (call->policy & FLEXSC_PARKS))
			unfetched = flexsc_prefetch(call);

		step = flexsc_try(call);
		if (step != FLEXSC_STEP_COMPLETE) {
			flexsc_leave_for_commit(results, call, step);
			call = NULL;
		} else {
			if (unlikely(call->outcome & FLEXSC_OUTCOME_NOT_EXECUTED))
				results->nr_refused++;
			if (call->first)
				call = flexsc_follow_chain(call, results);
		}
		if (call) {
			*done++ = call->index;
			flexsc_report(ctx, call);
		}

		if (!next) {
			next = flexsc_run_list_take(&ctx->run_list);
			unfetched = next;
		}
	}
	*group = next;
	return done - results->done;
}

/* Runs any deferred fput(), which would hold back a FIN while the owner sleeps. */
static void flexsc_run_task_work(void)
{
	if (task_work_pending(current))
		task_work_run();
}

static void flexsc_take_woken(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	struct flexsc_call *call, *next;
	struct flexsc_batch woken;

	flexsc_batch_init(&woken);
	flexsc_claim(&ctx->for_owner, &woken, FLEXSC_MAX_WOKEN);
	list_for_each_entry_safe(call, next, &woken.calls, link)
		flexsc_run_list_add(&ctx->run_list, call);
}

static void flexsc_commit_results(struct flexsc_ctx *ctx, struct flexsc_results *results,
				  unsigned int nr_done)
	__must_hold(&ctx->lock)
{
	unsigned int executed = nr_done + results->nr_links - results->nr_refused;

	for (unsigned int i = 0; i < nr_done; i++)
		flexsc_announce_entry(ctx, results->done[i]);
	flexsc_count_executed(ctx, executed);
	if (!list_empty(&results->unfinished.calls))
		flexsc_commit_batch(ctx, &results->unfinished, NULL);
}

/* In local mode, tries the calls that were posted or woken. Drops ctx->lock meanwhile. */
void flexsc_owner_run(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	struct flexsc_results results __uninitialized;
	struct flexsc_call *group;

	lockdep_assert_held(&ctx->lock);
	if (ctx->for_owner.count)
		flexsc_take_woken(ctx);
	group = flexsc_run_list_take(&ctx->run_list);

	flexsc_batch_init(&results.unfinished);
	do {
		unsigned int nr_done;

		spin_unlock_irq(&ctx->lock);
		results.nr_links = 0;
		results.nr_refused = 0;
		nr_done = flexsc_try_run_list(ctx, &group, &results);
		if (!group)
			flexsc_run_task_work();
		spin_lock_irq(&ctx->lock);
		flexsc_commit_results(ctx, &results, nr_done);
	} while (group);
	flexsc_publish(ctx);
}

/*
 * In remote mode, lets the owner claim and try a batch as a worker would, instead
 * of sleeping. Returns false if the queue is empty or its first call needs a
 * worker.
 */
bool flexsc_owner_help(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	struct flexsc_batch batch;
	struct flexsc_call *call;

	lockdep_assert_held(&ctx->lock);
	if (!ctx->for_workers.count ||
	    flexsc_queue_front(&ctx->for_workers)->route != FLEXSC_ROUTE_TRY)
		return false;

	flexsc_batch_init(&batch);
	flexsc_claim(&ctx->for_workers, &batch, FLEXSC_REMOTE_CLAIM);
	flexsc_dispatch(ctx);
	spin_unlock_irq(&ctx->lock);

	list_for_each_entry(call, &batch.calls, link) {
		call->step = call->route == FLEXSC_ROUTE_TRY ? flexsc_try(call) :
							       FLEXSC_STEP_THREAD;
		if (call->step == FLEXSC_STEP_COMPLETE)
			flexsc_note_if_short(call);
	}
	batch.next = &batch.calls;
	flexsc_run_task_work();

	spin_lock_irq(&ctx->lock);
	flexsc_commit_batch(ctx, &batch, NULL);
	return true;
}
