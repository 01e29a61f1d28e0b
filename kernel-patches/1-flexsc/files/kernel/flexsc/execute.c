// SPDX-License-Identifier: GPL-2.0
/*
 * Running a call with everything that a trap would do around it: seccomp,
 * audit, restarts, signals and task work.
 */
#include <linux/audit.h>
#include <linux/nospec.h>
#include <linux/resume_user_mode.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/seccomp.h>
#include <asm/pkru.h>
#include <asm/syscall.h>

#include "internal.h"

/* Ends a call that is not going to run, or to run any further. */
static void flexsc_give_up(struct flexsc_call *call, int error)
{
	call->step = FLEXSC_STEP_COMPLETE;
	call->result = error;
	if (!call->file) {
		call->outcome |= FLEXSC_OUTCOME_NOT_EXECUTED;
	} else {
		flexsc_socket_release(call);
		if (call->result >= 0)
			return;
	}
	if (error == -EINTR)
		call->outcome |= FLEXSC_OUTCOME_CANCELLED |
				 FLEXSC_OUTCOME_RESTARTABLE;
}

/*
 * Verdicts such as TRAP and KILL act on the calling thread, and must not hit a
 * worker. Those calls go back to the owner, which meets the verdict by trapping.
 */
static bool flexsc_seccomp_allows(struct flexsc_call *call)
{
#ifdef CONFIG_SECCOMP_FILTER
	struct seccomp_data data;
	u32 verdict;

	if (likely(!test_syscall_work(SECCOMP)))
		return true;

	data = (struct seccomp_data) { .nr = call->nr, .arch = AUDIT_ARCH_X86_64 };
	memcpy(data.args, call->args, sizeof(data.args));
	verdict = seccomp_verdict(&data);

	switch (verdict & SECCOMP_RET_ACTION_FULL) {
	case SECCOMP_RET_ALLOW:
		return true;
	case SECCOMP_RET_ERRNO:
		call->result = -(long)min(verdict & SECCOMP_RET_DATA, MAX_ERRNO);
		return false;
	}
#else
	if (likely(!seccomp_mode(&current->seccomp)))
		return true;
#endif
	flexsc_give_up(call, -ENOSYS);
	return false;
}

static __always_inline long flexsc_invoke(struct flexsc_call *call, u32 nr)
{
	struct pt_regs *regs = current_pt_regs();
	const u64 *args = call->args;

	if (unlikely(call->file))
		return flexsc_socket_blocking(call);

	regs->orig_ax = nr;
	regs->di = args[0];
	regs->si = args[1];
	regs->dx = args[2];
	regs->r10 = args[3];
	regs->r8 = args[4];
	regs->r9 = args[5];

	audit_syscall_entry(nr, args[0], args[1], args[2], args[3]);
	regs->ax = x64_sys_call(regs, array_index_nospec(nr, NR_syscalls));
	audit_syscall_exit(regs);
	return regs->ax;
}

static bool flexsc_interrupted(long result)
{
	switch (result) {
	case -ERESTARTSYS:
	case -ERESTARTNOINTR:
	case -ERESTARTNOHAND:
	case -ERESTART_RESTARTBLOCK:
		/* As on return from a trap: F_GETOWN can return these too. */
		return signal_pending(current);
	}
	return false;
}

/* No handler ever runs on a worker, so only cancellation ends a call early. */
static noinline long flexsc_restart(struct flexsc_worker *worker,
				    struct flexsc_call *call, long result)
{
	while (flexsc_interrupted(result)) {
		flexsc_worker_pause(worker);
		if (flexsc_cancelled(call) || (current->flags & PF_SIGNALED)) {
			if (result == -ERESTARTSYS || result == -ERESTARTNOINTR)
				call->outcome |= FLEXSC_OUTCOME_RESTARTABLE;
			result = -EINTR;
			break;
		}
		result = flexsc_invoke(call, result == -ERESTART_RESTARTBLOCK ?
					     __NR_restart_syscall : call->nr);
	}
	if (result == -EINTR && flexsc_cancelled(call))
		call->outcome |= FLEXSC_OUTCOME_CANCELLED;
	return result;
}

/* A worker blocks every signal, so one that a call raised is still pending. */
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

static void flexsc_run_on_worker(struct flexsc_worker *worker,
				 struct flexsc_call *call)
{
	long result;

	if (call->policy & FLEXSC_WAITS) {
		if (unlikely(!flexsc_ensure_spare(worker))) {
			flexsc_give_up(call, -EAGAIN);
			return;
		}
		/* The worker may have been stopped meanwhile. */
		if (unlikely(flexsc_cancelled(call))) {
			flexsc_give_up(call, -EINTR);
			return;
		}
	}

	worker->call = call;
	result = flexsc_invoke(call, call->nr);
	if (unlikely(result < 0))
		result = flexsc_restart(worker, call, result);
	call->result = result;
	call->step = FLEXSC_STEP_COMPLETE;

	if (unlikely(call->file))
		flexsc_socket_release(call);
	if (unlikely(sigtestsetmask(&current->pending.signal,
				    sigmask(SIGPIPE) | sigmask(SIGXFSZ)))) {
		flexsc_collect_signal(call, SIGPIPE, FLEXSC_OUTCOME_SIGPIPE);
		flexsc_collect_signal(call, SIGXFSZ, FLEXSC_OUTCOME_SIGXFSZ);
	}
}

static void flexsc_raise_signals(const struct flexsc_call *call)
{
	if (call->flags & FLEXSC_ENTRY_KEEP_SIGNAL)
		return;
	if (call->outcome & FLEXSC_OUTCOME_SIGPIPE)
		send_sig(SIGPIPE, call->ctx->owner, 0);
	if (call->outcome & FLEXSC_OUTCOME_SIGXFSZ)
		send_sig(SIGXFSZ, call->ctx->owner, 0);
}

/* Returns false if the call needs a thread after all. */
static bool flexsc_try_socket(struct flexsc_worker *worker,
			      struct flexsc_call *call)
{
	/* Audit records a call from entry to exit, on one task. */
	if (unlikely(audit_n_rules && audit_context() && !call->file)) {
		call->step = FLEXSC_STEP_THREAD;
	} else {
		if (worker)
			worker->call = call;
		call->step = flexsc_socket_attempt(call);
	}

	if (call->step != FLEXSC_STEP_THREAD)
		return true;
	call->parkable = false;
	return false;
}

static void flexsc_run_call(struct flexsc_worker *worker,
			    struct flexsc_call *call)
{
	if (unlikely(flexsc_cancelled(call))) {
		flexsc_give_up(call, -EINTR);
		return;
	}

	trace_flexsc_start(call);
	call->step = FLEXSC_STEP_COMPLETE;
	/* With a file in hand the call is under way, and has passed already. */
	if (!call->file && !flexsc_seccomp_allows(call))
		return;

	if (call->parkable) {
		if (flexsc_try_socket(worker, call))
			return;
		/* Only a runner can count on its spare. */
		if (!worker || worker->state != FLEXSC_WORKER_RUNNER)
			return;
		worker->call = NULL;
	}
	flexsc_run_on_worker(worker, call);
}

/*
 * Runs the calls in @batch, on @worker or, if that is NULL, on the owner. A
 * worker that blocks loses the rest of its batch to a sibling.
 */
void flexsc_execute(struct flexsc_batch *batch, struct flexsc_worker *worker)
{
	if (worker)
		write_pkru(READ_ONCE(worker->ctx->pkru));

	while (!list_empty(&batch->todo)) {
		struct flexsc_call *call;

		/* A signal left over must not cut the next call short. */
		if (worker && unlikely(signal_pending(current))) {
			flexsc_worker_pause(worker);
			if (current->flags & PF_SIGNALED)
				return;
		}

		call = list_first_entry(&batch->todo, struct flexsc_call, link);
		list_del(&call->link);
		flexsc_run_call(worker, call);

		/* Before the result shows: dup2() may have left an fput(). */
		if (unlikely(test_thread_flag(TIF_NOTIFY_RESUME))) {
			if (worker)
				resume_user_mode_work(NULL);
			else if (task_work_pending(current))
				task_work_run();
		}
		if (worker)
			worker->call = NULL;
		if (unlikely(call->outcome))
			flexsc_raise_signals(call);
		list_add_tail(&call->link, &batch->executed);

		if (need_resched())
			cond_resched();
	}
}

/* Ends every call in @queue: the owner is leaving, or no thread can be had. */
void flexsc_abandon(struct flexsc_ctx *ctx, struct flexsc_queue *queue)
{
	struct flexsc_batch batch;
	struct flexsc_call *call;

	flexsc_batch_init(&batch);
	spin_lock_irq(&ctx->lock);
	while (queue->count && (ctx->dying || !ctx->nr_runners)) {
		flexsc_claim(queue, &batch, FLEXSC_LOCAL_CLAIM);
		spin_unlock_irq(&ctx->lock);

		list_for_each_entry(call, &batch.todo, link) {
			if (flexsc_cancelled(call))
				flexsc_give_up(call, -EINTR);
			else if (call->policy & FLEXSC_WAITS)
				flexsc_give_up(call, -EAGAIN);
			else
				flexsc_give_up(call, -ENOSYS);
		}
		list_splice_init(&batch.todo, &batch.executed);
		cond_resched();

		spin_lock_irq(&ctx->lock);
		flexsc_settle(ctx, &batch);
	}
	spin_unlock_irq(&ctx->lock);
}
