// SPDX-License-Identifier: GPL-2.0
/*
 * Running a call on a syscall thread, with everything that a trap would do
 * around it: audit, restarts, signals and task work.
 */
#include <linux/audit.h>
#include <linux/resume_user_mode.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <asm/pkru.h>

#include "chain.h"
#include "complete.h"
#include "execute.h"
#include "guard.h"
#include "issue.h"
#include "ops.h"
#include "stats.h"
#include "worker.h"

static __always_inline long flexsc_invoke(struct pt_regs *regs,
					  struct flexsc_call *call, u32 nr)
{
	const u64 *args = call->args;
	long result;

	if (unlikely(call->file))
		return flexsc_op(call)->finish(call);

	regs->orig_ax = nr;
	audit_syscall_entry(nr, args[0], args[1], args[2], args[3]);
	/*
	 * Linux's handler does not know FLEXSC_ENTRY_DONT_WAIT, so such a call
	 * takes its fast path even under FLEXSC_REGISTER_NO_PARKING.
	 */
	if (unlikely(call->flags & FLEXSC_ENTRY_DONT_WAIT) &&
	    flexsc_issue(call, true) == FLEXSC_STEP_COMPLETE)
		result = call->result;
	else
		result = flexsc_call_handler(regs, call, nr);
	regs->ax = result;
	audit_syscall_exit(regs);
	return result;
}

static bool flexsc_interrupted(long result)
{
	switch (result) {
	case -ERESTARTSYS:
	case -ERESTARTNOINTR:
	case -ERESTARTNOHAND:
	case -ERESTART_RESTARTBLOCK:
		/*
		 * As on return from a trap, these mean a restart only if a
		 * signal is pending. F_GETOWN can return the same values as its
		 * result.
		 */
		return signal_pending(current);
	}
	return false;
}

/*
 * Restarts a call for as long as it is interrupted, and returns its final
 * result. No signal handler ever runs on a worker, so an interruption ends the
 * call only if the call was cancelled or now needs job control.
 */
static noinline long flexsc_restart(struct flexsc_worker *worker,
				    struct flexsc_call *call, long result)
{
	while (flexsc_interrupted(result)) {
		flexsc_worker_pause(worker);
		if (flexsc_cancelled(call)) {
			if (result == -ERESTARTSYS || result == -ERESTARTNOINTR)
				call->outcome |= FLEXSC_OUTCOME_RESTARTABLE;
			result = -EINTR;
			break;
		}
		/* A shell may have stopped the process, and resumed it in the background. */
		if (flexsc_needs_job_control(call)) {
			flexsc_abort_call(call, -ENOSYS);
			return call->result;
		}
		result = flexsc_invoke(current_pt_regs(), call,
				       result == -ERESTART_RESTARTBLOCK ?
				       __NR_restart_syscall : call->nr);
	}
	if (result == -EINTR && flexsc_cancelled(call)) {
		call->outcome |= FLEXSC_OUTCOME_CANCELLED;
		flexsc_count(cancelled, 1);
	}
	return result;
}

/*
 * Moves @sig, if the call raised it, into the call's outcome. A worker blocks
 * the signal, so it is still pending.
 */
static void flexsc_collect_signal(struct flexsc_call *call, int sig, u8 outcome)
{
	kernel_siginfo_t info;
	enum pid_type type;
	sigset_t mask;

	guard(spinlock_irq)(&current->sighand->siglock);
	if (sigismember(&current->pending.signal, sig)) {
		siginitsetinv(&mask, sigmask(sig));
		dequeue_signal(&mask, &info, &type);
		call->outcome |= outcome;
	}
}

/* Releases the files of a call that has returned, and passes its signals to the owner. */
static noinline void flexsc_clean_up(struct flexsc_call *call)
{
	if (call->file)
		flexsc_release_files(call);
	flexsc_collect_signal(call, SIGPIPE, FLEXSC_OUTCOME_SIGPIPE);
	flexsc_collect_signal(call, SIGXFSZ, FLEXSC_OUTCOME_SIGXFSZ);
	flexsc_raise_signals(call);
}

/* Tries the call's fast path. Returns false if the call has to block on a worker. */
static bool flexsc_tried(struct flexsc_call *call)
{
	call->step = flexsc_try_unless_audited(call, true);
	return call->step != FLEXSC_STEP_THREAD;
}

/*
 * Handles a call that no worker is available to block in. A call that can park
 * takes its fast path, even under FLEXSC_REGISTER_NO_PARKING, and the current
 * thread does any disk read that it needs. Any other call is not executed. It
 * ends with -ENOSYS, for the owner to make it by trapping, or with -EAGAIN if a
 * trap could wait for ever.
 */
static void flexsc_do_without_thread(struct flexsc_call *call)
{
	if ((call->policy & FLEXSC_PARKS) && flexsc_tried(call))
		return;
	if ((call->policy & FLEXSC_WAITS) && !flexsc_waits_only_for_disk(call))
		flexsc_abort_call(call, -EAGAIN);
	else
		flexsc_abort_call(call, -ENOSYS);
}

/* Returns true if @worker should go on to run a call that may wait. */
static noinline bool flexsc_prepare_to_wait(struct flexsc_worker *worker,
					    struct flexsc_call *call)
{
	if ((call->policy & FLEXSC_PARKS) && call->route != FLEXSC_ROUTE_THREAD) {
		worker->call = call;
		/*
		 * A worker that lost its core during the try cannot rely on a
		 * spare, so it leaves the call to be queued again.
		 */
		if (flexsc_tried(call) || worker->state != FLEXSC_WORKER_RUNNER)
			return false;
		worker->call = NULL;
	}

	if (!flexsc_ensure_spare(worker)) {
		worker->call = call;
		if (flexsc_cancelled(call))
			flexsc_abort_call(call, -EINTR);
		else
			flexsc_do_without_thread(call);
	} else if (flexsc_cancelled(call)) {	/* it may have been stopped meanwhile */
		flexsc_abort_call(call, -EINTR);
	} else if (flexsc_needs_job_control(call)) {
		flexsc_abort_call(call, -ENOSYS);
	} else if ((call->flags & FLEXSC_ENTRY_PICK_BUFFER) && !flexsc_pick_buffer(call)) {
		flexsc_abort_call(call, -ENOBUFS);
	} else {
		return true;
	}
	return false;
}

static __always_inline void flexsc_run_call(struct flexsc_worker *worker,
					    struct pt_regs *regs,
					    struct flexsc_call *call)
{
	long result;

	if (!flexsc_may_start(call))
		return;
	if ((call->policy & FLEXSC_WAITS) && !flexsc_prepare_to_wait(worker, call))
		return;

	worker->call = call;
	result = flexsc_invoke(regs, call, call->nr);
	if (unlikely(result < 0))
		result = flexsc_restart(worker, call, result);
	call->result = result;
	call->step = FLEXSC_STEP_COMPLETE;

	if (unlikely(call->file ||
		     sigtestsetmask(&current->pending.signal,
				    sigmask(SIGPIPE) | sigmask(SIGXFSZ))))
		flexsc_clean_up(call);
}

#define FLEXSC_WORK	(_TIF_SIGPENDING | _TIF_NOTIFY_SIGNAL | \
			 _TIF_NOTIFY_RESUME | _TIF_NEED_RESCHED)

/*
 * Does the work that a return to user mode would do. This comes before the
 * result is published, because a call such as dup2() may have deferred an
 * fput().
 */
static noinline void flexsc_after_call(struct flexsc_worker *worker)
{
	if (test_thread_flag(TIF_NOTIFY_RESUME))
		resume_user_mode_work(NULL);
	worker->call = NULL;
	cond_resched();

	/* A signal that is left over must not cut the next call short. */
	if (signal_pending(current))
		flexsc_worker_pause(worker);
}

/*
 * Runs the calls of the worker's batch. If a call blocks,
 * flexsc_worker_sleeping() gives the rest of the batch to another worker.
 */
void flexsc_execute(struct flexsc_worker *worker)
{
	struct flexsc_batch *batch = &worker->batch;
	struct pt_regs *regs = current_pt_regs();

	if (signal_pending(current))
		flexsc_worker_pause(worker);
	write_pkru(READ_ONCE(worker->ctx->pkru));

	while (batch->next != &batch->calls) {
		struct flexsc_call *call = list_entry(batch->next, struct flexsc_call, link);

		WRITE_ONCE(worker->ticked, false);
		barrier();
		flexsc_run_call(worker, regs, call);
		if (call->step == FLEXSC_STEP_COMPLETE)
			flexsc_note_if_short(call);
		if (unlikely(read_thread_flags() & FLEXSC_WORK))
			flexsc_after_call(worker);
		/* From here on, flexsc_worker_tick() leaves the batch alone. */
		WRITE_ONCE(worker->call, NULL);
		barrier();
		batch->next = call->link.next;
	}
}

static struct flexsc_queue *flexsc_stranded(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	if (ctx->for_workers.count && (ctx->dying || !ctx->nr_runners))
		return &ctx->for_workers;
	return ctx->for_owner.count && ctx->dying ? &ctx->for_owner : NULL;
}

/*
 * Disposes of the queued calls that no worker will run, because the
 * registration is ending or no worker could be created.
 */
void flexsc_abandon(struct flexsc_ctx *ctx)
{
	struct flexsc_queue *queue;
	struct flexsc_batch batch;
	struct flexsc_call *call;

	flexsc_batch_init(&batch);
	spin_lock_irq(&ctx->lock);
	while ((queue = flexsc_stranded(ctx))) {
		flexsc_claim(queue, &batch, FLEXSC_LOCAL_CLAIM);
		spin_unlock_irq(&ctx->lock);

		list_for_each_entry(call, &batch.calls, link) {
			if (flexsc_may_start(call))
				flexsc_do_without_thread(call);
			if (call->step == FLEXSC_STEP_COMPLETE)
				flexsc_note_if_short(call);
		}
		batch.next = &batch.calls;
		cond_resched();

		spin_lock_irq(&ctx->lock);
		flexsc_commit_batch(ctx, &batch, NULL);
	}
	spin_unlock_irq(&ctx->lock);
}
