// SPDX-License-Identifier: GPL-2.0
/*
 * flexsc_wait(): the one trap that a batch costs.
 */
#include <linux/hrtimer.h>
#include <linux/sched/signal.h>
#include <linux/syscalls.h>
#include <linux/time_namespace.h>
#include <asm/pkru.h>

#include "cores.h"
#include "execute.h"
#include "intake.h"
#include "owner.h"
#include "stats.h"
#include "wait.h"
#include "watch.h"
#include "worker.h"

static u32 flexsc_ready(const struct flexsc_ctx *ctx)
{
	return min(ctx->cq_tail - READ_ONCE(ctx->control->cq_head), ctx->nr_entries);
}

/*
 * In local mode the owner shares its core with the runner, so its wait goes on
 * until the runner has finished the whole batch.
 */
static bool flexsc_batch_running(const struct flexsc_ctx *ctx)
{
	return !ctx->remote && ctx->nr_runners;
}

static bool flexsc_wait_is_over(const struct flexsc_ctx *ctx)
{
	return ctx->woken || ctx->corrupt ||
	       (!flexsc_batch_running(ctx) && flexsc_ready(ctx) >= ctx->want);
}

/*
 * Returns true if calls are waiting and no runner is at work. Only the owner
 * can then move them on, by trying them itself or by starting a worker.
 */
bool flexsc_owner_is_needed(const struct flexsc_ctx *ctx)
{
	return !ctx->nr_runners &&
	       (ctx->for_workers.count || ctx->for_owner.count ||
		(ctx->remote && flexsc_sq_pending(ctx)));
}

bool flexsc_has_events(const struct flexsc_ctx *ctx)
{
	return flexsc_ready(ctx) || flexsc_owner_is_needed(ctx);
}

/* Wakes the owner and its watchers if need be. Call it after any event that they await. */
void flexsc_notify_owner(struct flexsc_ctx *ctx, bool this_cpu)
	__must_hold(&ctx->lock)
{
	lockdep_assert_held(&ctx->lock);
	if (ctx->owner_waiting &&
	    (flexsc_wait_is_over(ctx) || flexsc_owner_is_needed(ctx))) {
		ctx->owner_waiting = false;
		flexsc_wake(&ctx->sleeper, this_cpu);
	}
	if (unlikely(ctx->watch))
		flexsc_watch_notify(ctx);
}

/* The helpers below drop ctx->lock for a while. */

static void flexsc_owner_intake(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	while (flexsc_intake(ctx) && !signal_pending(current)) {
		spin_unlock_irq(&ctx->lock);
		cond_resched();
		spin_lock_irq(&ctx->lock);
	}
}

/*
 * Starts a runner if one is needed, cloning a worker for it if none is idle.
 * Returns false if a signal interrupted the clone.
 */
static bool flexsc_owner_dispatch(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	struct flexsc_core *core;

	while ((core = flexsc_dispatch(ctx))) {
		int error;

		spin_unlock_irq(&ctx->lock);
		error = flexsc_spawn(ctx, core);
		if (error && error != -ERESTARTNOINTR)
			flexsc_abandon(ctx);
		spin_lock_irq(&ctx->lock);

		if (error)
			return error != -ERESTARTNOINTR;
	}
	return true;
}

/* Returns false once the deadline has passed. */
static bool flexsc_owner_sleep(struct flexsc_ctx *ctx, ktime_t *deadline)
	__must_hold(&ctx->lock)
{
	bool in_time = true;

	if (unlikely(ctx->watch))
		flexsc_watch_notify(ctx);
	ctx->owner_waiting = true;
	__set_current_state(TASK_INTERRUPTIBLE);
	spin_unlock_irq(&ctx->lock);

	if (deadline)
		in_time = schedule_hrtimeout_range(deadline, current->timer_slack_ns,
						   HRTIMER_MODE_ABS);
	else
		schedule();

	spin_lock_irq(&ctx->lock);
	ctx->owner_waiting = false;
	return in_time;
}

static long flexsc_wait_result(struct flexsc_ctx *ctx)
{
	if (unlikely(ctx->corrupt)) {
		ctx->corrupt = false;
		return -EINVAL;
	}
	ctx->woken = false;
	return flexsc_ready(ctx);
}

static long flexsc_wait_for(struct flexsc_ctx *ctx, u32 want, ktime_t *deadline)
{
	bool in_time = true;

	WRITE_ONCE(ctx->pkru, read_pkru());
	flexsc_count(waits, 1);

	guard(spinlock_irq)(&ctx->lock);
	ctx->want = want;
	if (unlikely(ctx->watch))
		flexsc_watch_rearm(ctx);
	flexsc_owner_intake(ctx);

	for (;;) {
		if (!flexsc_run_list_is_empty(&ctx->run_list) || ctx->for_owner.count)
			flexsc_owner_run(ctx);
		while (ctx->remote && !flexsc_wait_is_over(ctx) &&
		       !signal_pending(current) && flexsc_owner_help(ctx))
			;
		if ((ctx->remote || ctx->for_workers.count) && !flexsc_owner_dispatch(ctx))
			return -ERESTARTNOHAND;

		if (flexsc_wait_is_over(ctx))
			return flexsc_wait_result(ctx);
		if (!in_time)
			return flexsc_ready(ctx) >= want ? flexsc_wait_result(ctx) :
							   -ETIMEDOUT;
		if (signal_pending(current))
			return -ERESTARTNOHAND;

		if (!flexsc_owner_is_needed(ctx))
			in_time = flexsc_owner_sleep(ctx, deadline);
		else if (ctx->remote)
			flexsc_owner_intake(ctx);
	}
}

/*
 * Serves FLEXSC_WAIT_WAKE. If the owner is not waiting, the wake-up ends its
 * next wait, so it cannot be lost.
 */
static long flexsc_wake_owner(pid_t tid)
{
	struct task_struct *task;
	struct flexsc_ctx *ctx;

	guard(rcu)();
	task = find_task_by_vpid(tid);
	if (!task || !same_thread_group(task, current))
		return -ESRCH;

	guard(task_lock)(task);
	ctx = task->flexsc;
	if (!ctx)
		return -ENXIO;

	guard(spinlock_irq)(&ctx->lock);
	ctx->woken = true;
	flexsc_notify_owner(ctx, false);
	return 0;
}

static noinline long flexsc_other_request(struct flexsc_ctx *ctx, u32 flags, u32 arg)
{
	switch (flags) {
	case FLEXSC_WAIT_WAKE:
		return flexsc_wake_owner(arg);
	case FLEXSC_WAIT_DESCRIPTOR:
		return arg ? -EINVAL : ctx ? flexsc_open_watch(ctx) : -ENXIO;
	}
	return -EINVAL;
}

SYSCALL_DEFINE3(flexsc_wait, u32, flags, u32, arg,
		const struct __kernel_timespec __user *, user_deadline)
{
	struct flexsc_ctx *ctx = current->flexsc;
	struct timespec64 time;
	ktime_t deadline;
	long result;

	if (unlikely(flags))
		return user_deadline ? -EINVAL : flexsc_other_request(ctx, flags, arg);
	if (!ctx)
		return -ENXIO;
	if (arg > ctx->nr_entries)
		return -EINVAL;
	if (user_deadline) {
		if (get_timespec64(&time, user_deadline))
			return -EFAULT;
		if (!timespec64_valid(&time))
			return -EINVAL;
		deadline = timens_ktime_to_host(CLOCK_MONOTONIC, timespec64_to_ktime(time));
	}

	result = flexsc_wait_for(ctx, arg, user_deadline ? &deadline : NULL);
	if (unlikely(ctx->watch))
		flexsc_watch_notify_now(ctx);
	return result;
}
