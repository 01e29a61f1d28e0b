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
static noinline void flexsc_give_up(struct flexsc_call *call, int error)
{
	call->step = FLEXSC_STEP_COMPLETE;
	call->result = error;
	if (!call->file) {
		call->outcome |= FLEXSC_OUTCOME_NOT_EXECUTED;
		if (error != -EINTR)
			flexsc_count(not_executed, 1);
	} else {
		flexsc_socket_release(call);
		if (call->result >= 0)
			return;
	}
	if (error == -EINTR) {
		call->outcome |= FLEXSC_OUTCOME_CANCELLED | FLEXSC_OUTCOME_RESTARTABLE;
		flexsc_count(cancelled, 1);
	}
}

/*
 * Verdicts such as TRAP and KILL act on the calling thread, and must not hit a
 * worker. Those calls go back to the owner, which meets the verdict by trapping.
 */
static noinline bool flexsc_seccomp_allows(struct flexsc_call *call)
{
#ifdef CONFIG_SECCOMP_FILTER
	struct seccomp_data data = { .nr = call->nr, .arch = AUDIT_ARCH_X86_64 };
	u32 verdict;

	/* With a file in hand the call is under way, and has passed already. */
	if (call->file)
		return true;

	memcpy(data.args, call->args, sizeof(data.args));
	verdict = seccomp_verdict(&data);

	switch (verdict & SECCOMP_RET_ACTION_FULL) {
	case SECCOMP_RET_ALLOW:
		return true;
	case SECCOMP_RET_ERRNO:
		call->step = FLEXSC_STEP_COMPLETE;
		call->result = -(long)min(verdict & SECCOMP_RET_DATA, MAX_ERRNO);
		return false;
	}
#endif
	flexsc_give_up(call, -ENOSYS);
	return false;
}

static __always_inline long flexsc_invoke(struct pt_regs *regs,
					  struct flexsc_call *call, u32 nr)
{
	const u64 *args = call->args;
	long result;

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
	result = x64_sys_call(regs, array_index_nospec(nr, NR_syscalls));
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
		if (flexsc_cancelled(call)) {
			if (result == -ERESTARTSYS || result == -ERESTARTNOINTR)
				call->outcome |= FLEXSC_OUTCOME_RESTARTABLE;
			result = -EINTR;
			break;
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

static void flexsc_raise_signals(const struct flexsc_call *call)
{
	if (call->flags & FLEXSC_ENTRY_KEEP_SIGNAL)
		return;
	if (call->outcome & FLEXSC_OUTCOME_SIGPIPE)
		send_sig(SIGPIPE, call->ctx->owner, 0);
	if (call->outcome & FLEXSC_OUTCOME_SIGXFSZ)
		send_sig(SIGXFSZ, call->ctx->owner, 0);
}

/* What a worker has to do, rarely, once a call has returned. */
static noinline void flexsc_clean_up(struct flexsc_call *call)
{
	if (call->file)
		flexsc_socket_release(call);
	flexsc_collect_signal(call, SIGPIPE, FLEXSC_OUTCOME_SIGPIPE);
	flexsc_collect_signal(call, SIGXFSZ, FLEXSC_OUTCOME_SIGXFSZ);
	flexsc_raise_signals(call);
}

/* Returns false if the call needs a thread after all. */
static bool flexsc_try_socket(struct flexsc_call *call)
{
	/* Audit records a call from entry to exit, on one task. */
	if (unlikely(audit_n_rules && audit_context() && !call->file))
		call->step = FLEXSC_STEP_THREAD;
	else
		call->step = flexsc_socket_attempt(call);

	if (unlikely(call->outcome))
		flexsc_raise_signals(call);
	if (call->step != FLEXSC_STEP_THREAD)
		return true;
	call->parkable = false;
	return false;
}

/* Returns true if @worker should go on to run a call that may wait. */
static noinline bool flexsc_prepare_to_wait(struct flexsc_worker *worker,
					    struct flexsc_call *call)
{
	if (call->parkable) {
		worker->call = call;
		/* Only a runner can count on its spare. */
		if (flexsc_try_socket(call) || worker->state != FLEXSC_WORKER_RUNNER)
			return false;
		worker->call = NULL;
	}

	if (!flexsc_ensure_spare(worker))
		flexsc_give_up(call, -EAGAIN);
	else if (flexsc_cancelled(call))	/* it may have been stopped meanwhile */
		flexsc_give_up(call, -EINTR);
	else
		return true;
	return false;
}

static __always_inline bool flexsc_may_start(struct flexsc_call *call)
{
	if (unlikely(flexsc_cancelled(call))) {
		flexsc_give_up(call, -EINTR);
		return false;
	}
	trace_flexsc_start(call);
	return likely(!test_syscall_work(SECCOMP)) || flexsc_seccomp_allows(call);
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
 * What a return to user mode would do. It comes before the result shows, since
 * dup2(), say, may have left an fput().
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

/* A worker that blocks loses the rest of its batch to a sibling. */
void flexsc_execute(struct flexsc_worker *worker)
{
	struct flexsc_batch *batch = &worker->batch;
	struct pt_regs *regs = current_pt_regs();

	if (signal_pending(current))
		flexsc_worker_pause(worker);
	write_pkru(READ_ONCE(worker->ctx->pkru));

	while (batch->next != &batch->calls) {
		struct flexsc_call *call = list_entry(batch->next, struct flexsc_call, link);

		flexsc_run_call(worker, regs, call);
		if (unlikely(read_thread_flags() & FLEXSC_WORK))
			flexsc_after_call(worker);
		worker->call = NULL;
		batch->next = call->link.next;
	}
}

/* In local mode, the owner tries its socket calls itself. */
void flexsc_execute_on_owner(struct flexsc_batch *batch)
{
	struct flexsc_call *call;

	list_for_each_entry(call, &batch->calls, link) {
		if (flexsc_may_start(call))
			flexsc_try_socket(call);
		if (need_resched())
			cond_resched();
	}
	batch->next = &batch->calls;

	/* A deferred fput() would withhold the FIN while the owner sleeps. */
	if (task_work_pending(current))
		task_work_run();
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

		list_for_each_entry(call, &batch.calls, link) {
			if (flexsc_cancelled(call))
				flexsc_give_up(call, -EINTR);
			else if (call->policy & FLEXSC_WAITS)
				flexsc_give_up(call, -EAGAIN);
			else
				flexsc_give_up(call, -ENOSYS);
		}
		batch.next = &batch.calls;
		cond_resched();

		spin_lock_irq(&ctx->lock);
		flexsc_settle(ctx, &batch, NULL);
	}
	spin_unlock_irq(&ctx->lock);
}
