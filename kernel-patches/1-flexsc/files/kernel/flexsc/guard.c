// SPDX-License-Identifier: GPL-2.0
/*
 * Ending a call that is cancelled or that seccomp denies, and raising the
 * signals that a call causes.
 */
#include <linux/sched/signal.h>
#include <linux/seccomp.h>

#include "guard.h"
#include "issue.h"
#include "stats.h"

/* Ends a call that is not going to run, or to run any further. */
void flexsc_abort_call(struct flexsc_call *call, int error)
{
	bool begun = call->file;

	call->step = FLEXSC_STEP_COMPLETE;
	call->result = error;
	if (begun) {
		flexsc_release_files(call);
		if (call->result >= 0)
			return;
	}

	if (!begun || error != -EINTR)
		call->outcome |= FLEXSC_OUTCOME_NOT_EXECUTED;
	if (error == -EINTR) {
		call->outcome |= FLEXSC_OUTCOME_CANCELLED;
		if (!begun || !flexsc_op(call)->never_restarts)
			call->outcome |= FLEXSC_OUTCOME_RESTARTABLE;
		flexsc_count(cancelled, 1);
	} else if (error == -ENOBUFS) {
		flexsc_count(without_buffer, 1);
	} else {
		flexsc_count(not_executed, 1);
	}
}

u32 flexsc_seccomp_verdict(const struct flexsc_call *call)
{
#ifdef CONFIG_SECCOMP_FILTER
	struct seccomp_data data = { .nr = call->nr, .arch = AUDIT_ARCH_X86_64 };

	memcpy(data.args, call->args, sizeof(data.args));
	return seccomp_verdict(&data);
#else
	return SECCOMP_RET_KILL_THREAD;
#endif
}

/*
 * Returns true if seccomp allows the call, and otherwise completes it. Verdicts
 * such as TRAP and KILL act on the calling thread, and must not hit a worker.
 * Those calls go back to the owner, which gets the verdict when it traps.
 */
bool flexsc_seccomp_allows(struct flexsc_call *call)
{
	u32 verdict;

	/*
	 * A call that holds a file is under way, and has passed the filters
	 * already.
	 */
	if (call->file)
		return true;

	verdict = flexsc_seccomp_verdict(call);
	switch (verdict & SECCOMP_RET_ACTION_FULL) {
	case SECCOMP_RET_ALLOW:
		return true;
	case SECCOMP_RET_ERRNO:
		call->step = FLEXSC_STEP_COMPLETE;
		call->result = -(long)min(verdict & SECCOMP_RET_DATA, MAX_ERRNO);
		return false;
	}
	flexsc_abort_call(call, -ENOSYS);
	return false;
}

void flexsc_raise_signals(const struct flexsc_call *call)
{
	if (call->flags & FLEXSC_ENTRY_KEEP_SIGNAL)
		return;
	if (call->outcome & FLEXSC_OUTCOME_SIGPIPE)
		send_sig(SIGPIPE, call->ctx->owner, 0);
	if (call->outcome & FLEXSC_OUTCOME_SIGXFSZ)
		send_sig(SIGXFSZ, call->ctx->owner, 0);
}
