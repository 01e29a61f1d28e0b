// SPDX-License-Identifier: GPL-2.0
/*
 * Batons and core specialisation: which worker runs, and where.
 *
 * Local mode has one core, which follows the owner. Remote mode fills its
 * cores in order of preference, and takes another only under backlog. A core
 * is released as soon as its runner finds nothing to do.
 *
 * Everything here but the reaper runs under ctx->lock. Nothing allocates,
 * because the scheduler hook and wake-up callbacks come this way.
 */
#include "internal.h"

/* Idle workers that a core keeps for good: a runner and its spare. */
#define FLEXSC_KEEP_IDLE	2
#define FLEXSC_REAP_INTERVAL	(2 * HZ)

static bool flexsc_wants_runner(const struct flexsc_ctx *ctx)
{
	if (ctx->dying || ctx->nr_runners == ctx->nr_cores)
		return false;
	if (ctx->nr_runners)
		return ctx->for_workers.count >= FLEXSC_REMOTE_CLAIM;
	return ctx->for_workers.count || (ctx->remote && flexsc_sq_pending(ctx));
}

static void flexsc_remove_idle(struct flexsc_worker *worker)
{
	struct flexsc_core *core = worker->core;

	list_del(&worker->idle_link);
	WRITE_ONCE(core->nr_idle, core->nr_idle - 1);
	core->min_idle = min(core->min_idle, core->nr_idle);
}

void flexsc_add_idle(struct flexsc_worker *worker)
{
	struct flexsc_core *core = worker->core;
	struct flexsc_ctx *ctx = worker->ctx;

	if (ctx->dying) {
		WRITE_ONCE(worker->state, FLEXSC_WORKER_RETIRED);
		return;
	}

	WRITE_ONCE(worker->state, FLEXSC_WORKER_IDLE);
	list_add(&worker->idle_link, &core->idle);
	WRITE_ONCE(core->nr_idle, core->nr_idle + 1);

	/* One timer for all, so that going idle never has to set one. */
	if (core->nr_idle > FLEXSC_KEEP_IDLE && !delayed_work_pending(&ctx->reaper))
		schedule_delayed_work(&ctx->reaper, FLEXSC_REAP_INTERVAL);
}

/*
 * Starts one more runner if the work calls for it. Returns the core that needs
 * one but has no idle worker, if any, for the caller to spawn one if it can.
 */
struct flexsc_core *flexsc_dispatch(struct flexsc_ctx *ctx)
{
	struct flexsc_core *core = ctx->cores;
	struct flexsc_worker *worker;

	if (!flexsc_wants_runner(ctx))
		return NULL;

	while (core->runner)
		core++;
	if (!core->nr_idle)
		return core;

	worker = list_first_entry(&core->idle, struct flexsc_worker, idle_link);
	flexsc_remove_idle(worker);
	core->runner = worker;
	WRITE_ONCE(worker->state, FLEXSC_WORKER_RUNNER);

	if (ctx->remote) {
		if (!ctx->nr_runners)
			WRITE_ONCE(ctx->control->flags, 0);
		flexsc_count(cores_recruited, 1);
	}
	ctx->nr_runners++;

	if (worker->task != current || !in_task())
		flexsc_wake(&worker->sleeper, !ctx->remote);
	return NULL;
}

/* The runner gives up its baton, to a sibling if work remains. */
void flexsc_release_core(struct flexsc_worker *worker, u8 new_state)
{
	struct flexsc_ctx *ctx = worker->ctx;

	worker->core->runner = NULL;
	ctx->nr_runners--;
	if (new_state == FLEXSC_WORKER_IDLE)
		flexsc_add_idle(worker);
	else
		WRITE_ONCE(worker->state, new_state);

	if (ctx->remote) {
		flexsc_count(cores_released, 1);
		if (!ctx->nr_runners) {
			WRITE_ONCE(ctx->control->flags, FLEXSC_NEED_WAKEUP);
			/*
			 * Pairs with the owner's fence between storing sq_tail
			 * and loading flags: either it sees the flag, or
			 * flexsc_dispatch() sees its call.
			 */
			smp_mb();
		}
	}

	flexsc_dispatch(ctx);
	flexsc_notify_owner(ctx, !ctx->remote);
}

/* Tells a worker to exit. Only a runner itself may retire a runner. */
void flexsc_retire(struct flexsc_worker *worker)
{
	if (worker->state == FLEXSC_WORKER_RUNNER) {
		flexsc_release_core(worker, FLEXSC_WORKER_RETIRED);
		return;
	}

	if (worker->state == FLEXSC_WORKER_IDLE)
		flexsc_remove_idle(worker);
	WRITE_ONCE(worker->state, FLEXSC_WORKER_RETIRED);
	wake_up_process(worker->task);
}

/* Retires the workers that a whole interval has not needed. */
void flexsc_reap_idle(struct work_struct *work)
{
	struct flexsc_ctx *ctx = container_of(work, struct flexsc_ctx, reaper.work);

	for (unsigned int i = 0; i < ctx->nr_cores; i++) {
		struct flexsc_core *core = &ctx->cores[i];

		spin_lock_irq(&ctx->lock);
		while (core->min_idle > FLEXSC_KEEP_IDLE) {
			core->min_idle--;
			flexsc_retire(list_last_entry(&core->idle,
						      struct flexsc_worker,
						      idle_link));
			spin_unlock_irq(&ctx->lock);
			cond_resched();
			spin_lock_irq(&ctx->lock);
		}
		core->min_idle = core->nr_idle;
		if (core->nr_idle > FLEXSC_KEEP_IDLE && !ctx->dying)
			schedule_delayed_work(&ctx->reaper, FLEXSC_REAP_INTERVAL);
		spin_unlock_irq(&ctx->lock);
	}
}
