// SPDX-License-Identifier: GPL-2.0
/*
 * Core specialisation: which worker runs, and where.
 *
 * Local mode has one core, which follows the owner. Remote mode fills its cores
 * in order of preference, and takes another only if calls are queuing up and
 * that core is idle. A core is released as soon as its runner finds nothing to
 * do. A runner that blocks commits its batch and hands the core to another
 * worker.
 *
 * Nothing here allocates memory, because the scheduler hook and wake-up
 * callbacks call these functions.
 */
#include "cores.h"
#include "stats.h"
#include "wait.h"
#include "worker.h"

#define FLEXSC_REAP_INTERVAL	(2 * HZ)

/* The remote runners on each CPU, over all owners. It is only a hint for placing them. */
static DEFINE_PER_CPU(atomic_t, flexsc_remote_runners);

/*
 * Returns how many idle workers a core keeps. That is normally two: a runner,
 * and a spare to take over when it blocks. An owner that runs its own calls
 * keeps none, because an unshared file table needs no atomic operations.
 */
static unsigned int flexsc_kept_idle(const struct flexsc_ctx *ctx)
{
	return ctx->fast_paths && !ctx->remote ? 0 : 2;
}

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
	__must_hold(&worker->ctx->lock)
{
	struct flexsc_core *core = worker->core;
	struct flexsc_ctx *ctx = worker->ctx;

	lockdep_assert_held(&ctx->lock);
	if (ctx->dying) {
		WRITE_ONCE(worker->state, FLEXSC_WORKER_RETIRED);
		return;
	}

	WRITE_ONCE(worker->state, FLEXSC_WORKER_IDLE);
	list_add(&worker->idle_link, &core->idle);
	WRITE_ONCE(core->nr_idle, core->nr_idle + 1);

	/* One timer serves all workers, so a worker need not set its own to go idle. */
	if (core->nr_idle > flexsc_kept_idle(ctx) && !delayed_work_pending(&ctx->reaper))
		schedule_delayed_work(&ctx->reaper, FLEXSC_REAP_INTERVAL);
}

/*
 * Returns the first core on which no owner has a runner, or NULL. The owners in
 * a threaded program list the same cores. If all took the first, each would
 * wait its turn there, and none might queue enough calls to take another.
 */
static struct flexsc_core *flexsc_unshared_core(struct flexsc_ctx *ctx)
{
	for (struct flexsc_core *core = ctx->cores; core < ctx->cores + ctx->nr_cores; core++)
		if (!atomic_read(per_cpu_ptr(&flexsc_remote_runners, core->cpu)))
			return core;
	return NULL;
}

/*
 * Picks a core for a new runner, or returns NULL. The first core is taken even
 * if its CPU is busy, and the others only if theirs is idle. Under
 * FLEXSC_REGISTER_NO_PARKING a busy CPU is taken too, as in the published
 * design, but a core that no other owner is using comes first.
 */
static struct flexsc_core *flexsc_next_core(struct flexsc_ctx *ctx)
{
	if (ctx->remote && !ctx->fast_paths) {
		struct flexsc_core *core = flexsc_unshared_core(ctx);

		/*
		 * A core with no idle worker needs a runner to clone one. If
		 * there is no runner yet, take this core only if it has a
		 * worker already.
		 */
		if (core && (core->nr_idle || ctx->nr_runners))
			return core;
	}
	for (unsigned int i = 0; i < ctx->nr_cores; i++) {
		struct flexsc_core *core = &ctx->cores[i];

		if (!core->runner && (!i || !ctx->fast_paths || idle_cpu(core->cpu)))
			return core;
	}
	return NULL;
}

/*
 * Starts one more runner if the work calls for it. Returns the core that needs
 * one but has no idle worker, if any, for the caller to spawn one if it can.
 */
struct flexsc_core *flexsc_dispatch(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	struct flexsc_worker *worker;
	struct flexsc_core *core;

	lockdep_assert_held(&ctx->lock);
	if (!flexsc_wants_runner(ctx))
		return NULL;

	core = flexsc_next_core(ctx);
	if (!core || !core->nr_idle)
		return core;

	worker = list_first_entry(&core->idle, struct flexsc_worker, idle_link);
	flexsc_remove_idle(worker);
	core->runner = worker;
	WRITE_ONCE(worker->state, FLEXSC_WORKER_RUNNER);

	if (ctx->remote) {
		if (!ctx->nr_runners)
			WRITE_ONCE(ctx->control->flags, 0);
		atomic_inc(per_cpu_ptr(&flexsc_remote_runners, core->cpu));
		flexsc_count(cores_recruited, 1);
	}
	ctx->nr_runners++;

	if (worker->task != current || !in_task())
		flexsc_wake(&worker->sleeper, !ctx->remote);
	return NULL;
}

/* Takes its core from the runner @worker, and gives it to another worker if work remains. */
void flexsc_release_core(struct flexsc_worker *worker, u8 new_state)
	__must_hold(&worker->ctx->lock)
{
	struct flexsc_ctx *ctx = worker->ctx;

	lockdep_assert_held(&ctx->lock);
	worker->core->runner = NULL;
	ctx->nr_runners--;
	if (new_state == FLEXSC_WORKER_IDLE)
		flexsc_add_idle(worker);
	else
		WRITE_ONCE(worker->state, new_state);

	if (ctx->remote) {
		atomic_dec(per_cpu_ptr(&flexsc_remote_runners, worker->core->cpu));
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
	__must_hold(&worker->ctx->lock)
{
	lockdep_assert_held(&worker->ctx->lock);
	if (worker->state == FLEXSC_WORKER_RUNNER) {
		flexsc_release_core(worker, FLEXSC_WORKER_RETIRED);
		return;
	}

	if (worker->state == FLEXSC_WORKER_IDLE)
		flexsc_remove_idle(worker);
	WRITE_ONCE(worker->state, FLEXSC_WORKER_RETIRED);
	wake_up_process(worker->task);
}

/* Retires the surplus workers that have been idle for a whole FLEXSC_REAP_INTERVAL. */
void flexsc_reap_idle(struct work_struct *work)
{
	struct flexsc_ctx *ctx = container_of(work, struct flexsc_ctx, reaper.work);

	for (unsigned int i = 0; i < ctx->nr_cores; i++) {
		struct flexsc_core *core = &ctx->cores[i];

		spin_lock_irq(&ctx->lock);
		/*
		 * Leave one idle worker to a runner, which may be relying on it
		 * as its spare.
		 */
		while (core->min_idle > max(flexsc_kept_idle(ctx), core->runner ? 1U : 0U)) {
			core->min_idle--;
			flexsc_retire(list_last_entry(&core->idle,
						      struct flexsc_worker,
						      idle_link));
			spin_unlock_irq(&ctx->lock);
			cond_resched();
			spin_lock_irq(&ctx->lock);
		}
		core->min_idle = core->nr_idle;
		if (core->nr_idle > flexsc_kept_idle(ctx) && !ctx->dying)
			schedule_delayed_work(&ctx->reaper, FLEXSC_REAP_INTERVAL);
		spin_unlock_irq(&ctx->lock);
	}
}
