// SPDX-License-Identifier: GPL-2.0
/*
 * Syscall threads: clones of the owner that never leave the kernel.
 */
#include <linux/cred.h>
#include <linux/sched/clock.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/slab.h>
#include <linux/task_work.h>
#include <uapi/linux/sched/types.h>

#include "complete.h"
#include "cores.h"
#include "execute.h"
#include "intake.h"
#include "limits.h"
#include "stats.h"
#include "wait.h"
#include "worker.h"

/* Handles stops, the freezer and ptrace. Returns false after a fatal signal. */
bool flexsc_serve_signals(void)
{
	struct ksignal ksig;

	if (current->flags & PF_SIGNALED)
		return false;
	return !signal_pending(current) || !get_signal(&ksig);
}

static void flexsc_leave_busy(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	lockdep_assert_held(&ctx->lock);
	if (!--ctx->nr_busy && ctx->dying)
		wake_up_process(ctx->owner);
}

/*
 * Handles a signal in the middle of a batch. A stop can last for ever, and an
 * exiting owner must not wait for it, so the worker leaves ctx->nr_busy
 * meanwhile. The caller must therefore check for cancellation again before it
 * touches user memory.
 */
void flexsc_worker_pause(struct flexsc_worker *worker)
{
	struct flexsc_ctx *ctx = worker->ctx;
	bool alive;

	/*
	 * No real signal is pending, only a notification such as a
	 * cancellation. Stay in ctx->nr_busy, so that unregistering waits for
	 * the call's result.
	 */
	if (!task_sigpending(current)) {
		clear_notify_signal();
		if (task_work_pending(current))
			task_work_run();
		return;
	}

	scoped_guard(spinlock_irq, &ctx->lock)
		flexsc_leave_busy(ctx);
	alive = flexsc_serve_signals();

	guard(spinlock_irq)(&ctx->lock);
	ctx->nr_busy++;
	/*
	 * The process is exiting or in exec. With SIGKILL dequeued, nothing
	 * else would keep this worker from going to sleep in another call.
	 */
	if (!alive)
		WRITE_ONCE(ctx->dying, true);
}

/* Called by the scheduler when a worker is about to sleep. */
void flexsc_worker_sleeping(struct flexsc_worker *worker)
{
	struct flexsc_call *call = worker->call;
	struct flexsc_ctx *ctx = worker->ctx;

	if (!call)
		return;

	guard(spinlock_irqsave)(&ctx->lock);
	call->blocked = worker;
	if (flexsc_cancelled(call))
		set_thread_flag(TIF_NOTIFY_SIGNAL);

	if (worker->state == FLEXSC_WORKER_RUNNER) {
		trace_flexsc_block(call);
		flexsc_count(handoffs, 1);
		flexsc_commit_batch(ctx, &worker->batch, call);
		flexsc_release_core(worker, FLEXSC_WORKER_BLOCKED);
	}
}

/* A call that has run for a whole tick is treated as one that sleeps. */
void flexsc_worker_tick(struct flexsc_worker *worker)
{
	if (worker->ticked)
		flexsc_worker_sleeping(worker);
	worker->ticked = true;
}

/*
 * Returns the owner if @task is the current thread and a worker, or else @task.
 * A process-wide signal that is aimed at the running thread, as a CPU timer's
 * is, then goes to the owner.
 */
struct task_struct *flexsc_works_for(struct task_struct *task)
{
	return task == current && task->flexsc_worker ? task->flexsc_worker->ctx->owner : task;
}

/* Polls for new calls for a while, since waking a worker costs the owner a trap and an IPI. */
static void flexsc_spin(struct flexsc_ctx *ctx)
{
	u64 start = local_clock(), now = start;

	while (now - start < ctx->spin_ns && !flexsc_sq_pending(ctx) &&
	       !READ_ONCE(ctx->for_workers.count) && !need_resched() &&
	       !signal_pending(current) &&
	       raw_smp_processor_id() != task_cpu(ctx->owner)) {
		cpu_relax();
		now = local_clock();
	}
	flexsc_count(spin_ns, now - start);
}

/* Claims, runs and commits one batch. Drops ctx->lock while the calls run. */
static void flexsc_run_batch(struct flexsc_worker *worker)
	__must_hold(&worker->ctx->lock)
{
	struct flexsc_ctx *ctx = worker->ctx;
	struct flexsc_core *recruit;

	flexsc_claim(&ctx->for_workers, &worker->batch,
		     ctx->remote ? FLEXSC_REMOTE_CLAIM : FLEXSC_LOCAL_CLAIM);
	recruit = flexsc_dispatch(ctx);
	ctx->nr_busy++;
	spin_unlock_irq(&ctx->lock);

	/* If this fails, the cores that are running carry the load. */
	if (recruit)
		flexsc_spawn(ctx, recruit);
	flexsc_execute(worker);

	spin_lock_irq(&ctx->lock);
	flexsc_commit_batch(ctx, &worker->batch, NULL);
	flexsc_leave_busy(ctx);

	if (worker->state == FLEXSC_WORKER_BLOCKED) {
		flexsc_add_idle(worker);
		flexsc_dispatch(ctx);
	}
	flexsc_notify_owner(ctx, false);
}

/* Runs batches for as long as @worker is the runner of its core. */
static void flexsc_run(struct flexsc_worker *worker)
{
	struct flexsc_ctx *ctx = worker->ctx;
	bool spins = ctx->spin_ns && worker->core == ctx->cores;
	bool spun = false;

	spin_lock_irq(&ctx->lock);
	while (worker->state == FLEXSC_WORKER_RUNNER) {
		if (ctx->remote && !ctx->dying) {
			flexsc_intake(ctx);
			/* Rejected entries complete at once. */
			flexsc_notify_owner(ctx, false);
		}

		if (ctx->dying) {
			flexsc_retire(worker);
		} else if (ctx->for_workers.count) {
			/*
			 * Check after the intake, so that a call that was
			 * posted after the owner changed its identity never
			 * runs under the old one.
			 */
			if (unlikely(flexsc_identity_stale(worker)))
				flexsc_retire(worker);
			else
				flexsc_run_batch(worker);
			spun = false;
		} else if (spins && !spun) {
			spin_unlock_irq(&ctx->lock);
			flexsc_spin(ctx);
			spun = true;
			spin_lock_irq(&ctx->lock);
		} else {
			flexsc_release_core(worker, FLEXSC_WORKER_IDLE);
			break;
		}
	}
	spin_unlock_irq(&ctx->lock);
}

/* Sleeps until @worker is made a runner. Returns false if it should exit instead. */
static bool flexsc_await_turn(struct flexsc_worker *worker)
{
	while (flexsc_serve_signals()) {
		u8 state;

		/* Pairs with the barrier in the waker's try_to_wake_up(). */
		set_current_state(TASK_INTERRUPTIBLE);
		state = READ_ONCE(worker->state);
		if (state != FLEXSC_WORKER_IDLE) {
			__set_current_state(TASK_RUNNING);
			cond_resched();
			return state == FLEXSC_WORKER_RUNNER;
		}
		schedule();
	}
	return false;
}

void flexsc_worker_setup(struct flexsc_worker *worker)
{
	current->flexsc_worker = worker;
	worker->own_cred = current_real_cred();

	/* A waking worker should not preempt the owner in mid-batch. */
	if (current->policy == SCHED_NORMAL)
		sched_setscheduler_nocheck(current, SCHED_BATCH,
					   &(struct sched_param){ });

	/* This fails if the core is outside the cpuset. The worker then stays unpinned. */
	if (worker->ctx->remote)
		sched_setaffinity(0, cpumask_of(worker->core->cpu));
}

static void flexsc_worker_free(struct flexsc_worker *worker)
{
	flexsc_uncharge_thread(worker->ctx);
	put_cred(worker->identity.cred);
	kfree(worker);
}

void __noreturn flexsc_worker_exit(struct flexsc_worker *worker)
{
	struct flexsc_ctx *ctx = worker->ctx;
	long exit_code;

	/* The last thread to exit decides the status of the process. */
	scoped_guard(spinlock_irq, &ctx->lock)
		exit_code = ctx->exit_code;

	current->flexsc_worker = NULL;
	flexsc_count(threads_exited, 1);
	flexsc_worker_free(worker);
	flexsc_put_ctx(ctx);
	do_exit(exit_code);
}

static int flexsc_worker_main(void *data)
{
	struct flexsc_worker *worker = data;
	struct flexsc_ctx *ctx = worker->ctx;
	bool dying;

	flexsc_worker_setup(worker);
	while (flexsc_await_turn(worker))
		flexsc_run(worker);

	spin_lock_irq(&ctx->lock);
	flexsc_retire(worker);
	list_del(&worker->link);
	ctx->nr_workers--;
	dying = ctx->dying;
	spin_unlock_irq(&ctx->lock);

	/* A worker that was stopped can give calls back after the owner left. */
	if (dying)
		flexsc_abandon(ctx);
	flexsc_worker_exit(worker);
}

static struct task_struct *flexsc_clone(struct flexsc_worker *worker, int (*job)(void *))
{
	char name[TASK_COMM_LEN];
	struct kernel_clone_args args = {
		.flags		= CLONE_VM | CLONE_FS | CLONE_FILES |
				  CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM |
				  CLONE_IO | CLONE_UNTRACED,
		.name		= name,
		.fn		= job,
		.fn_arg		= worker,
		.user_worker	= 1,
	};

	/* Nobody would kill a thread that was born after the fatal signal. */
	if (current->flags & (PF_SIGNALED | PF_POSTCOREDUMP))
		return ERR_PTR(-EINTR);

	snprintf(name, sizeof(name), "flexsc-%d", task_pid_vnr(worker->ctx->owner));
	return copy_process(NULL, 0, NUMA_NO_NODE, &args);
}

/*
 * Clones the current thread, which is the owner or a worker, into a new worker
 * that will run @job. The caller starts it with wake_up_new_task().
 */
struct flexsc_worker *flexsc_new_worker(struct flexsc_ctx *ctx, struct flexsc_core *core,
					int (*job)(void *worker))
{
	struct flexsc_worker *worker;
	struct task_struct *task;

	if (!flexsc_charge_thread(ctx))
		return ERR_PTR(-EAGAIN);
	worker = kzalloc(sizeof(*worker), GFP_KERNEL_ACCOUNT);
	if (!worker) {
		flexsc_uncharge_thread(ctx);
		return ERR_PTR(-ENOMEM);
	}
	worker->ctx = ctx;
	worker->core = core;
	flexsc_batch_init(&worker->batch);
	flexsc_identity_take(worker);

	task = flexsc_clone(worker, job);
	if (IS_ERR(task)) {
		flexsc_worker_free(worker);
		return ERR_CAST(task);
	}
	worker->task = task;
	flexsc_sleeper_init(&worker->sleeper, task);
	refcount_inc(&ctx->refs);
	flexsc_count(threads_created, 1);
	return worker;
}

/* Adds an idle worker to @core. */
int flexsc_spawn(struct flexsc_ctx *ctx, struct flexsc_core *core)
{
	struct flexsc_worker *worker = flexsc_new_worker(ctx, core, flexsc_worker_main);

	if (IS_ERR(worker))
		return PTR_ERR(worker);
	scoped_guard(spinlock_irq, &ctx->lock) {
		list_add(&worker->link, &ctx->workers);
		ctx->nr_workers++;
		flexsc_add_idle(worker);
	}
	wake_up_new_task(worker->task);
	return 0;
}

/*
 * Makes sure that the core has an idle worker, the "spare", to take over if the
 * runner blocks. Otherwise a call could sleep for ever, waiting for a call that
 * is queued behind it. Idle workers are not dispatched to a core that has a
 * runner, so the spare stays. Returns false if none could be created.
 */
bool flexsc_ensure_spare(struct flexsc_worker *worker)
{
	while (unlikely(!READ_ONCE(worker->core->nr_idle))) {
		int error = flexsc_spawn(worker->ctx, worker->core);

		if (error != -ERESTARTNOINTR)
			return !error;
		flexsc_worker_pause(worker);
	}
	return true;
}
