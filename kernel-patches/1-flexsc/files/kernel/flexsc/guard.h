/* SPDX-License-Identifier: GPL-2.0 */
/* The steps that a trap takes around a call, for both the owner and the workers. */
#ifndef _KERNEL_FLEXSC_GUARD_H
#define _KERNEL_FLEXSC_GUARD_H

#include <linux/audit.h>
#include <linux/nospec.h>
#include <asm/syscall.h>

#include "trace.h"

void flexsc_abort_call(struct flexsc_call *call, int error);
u32 flexsc_seccomp_verdict(const struct flexsc_call *call);
bool flexsc_seccomp_allows(struct flexsc_call *call);
void flexsc_raise_signals(const struct flexsc_call *call);

/* Returns false, and completes the call, if it is cancelled or seccomp denies it. */
static __always_inline bool flexsc_may_start(struct flexsc_call *call)
{
	if (unlikely(flexsc_cancelled(call))) {
		flexsc_abort_call(call, -EINTR);
		return false;
	}
	trace_flexsc_start(call);
	return likely(!test_syscall_work(SECCOMP)) || flexsc_seccomp_allows(call);
}

/*
 * Returns true if the current task's calls are audited. Audit records a call
 * from entry to exit on one task. The owner is inside flexsc_wait() already, so
 * such a call needs a worker.
 */
static inline bool flexsc_audited(void)
{
	return unlikely(audit_n_rules && audit_context());
}

static __always_inline long flexsc_call_handler(struct pt_regs *regs,
						const struct flexsc_call *call, u32 nr)
{
	const u64 *args = call->args;

	regs->di = args[0];
	regs->si = args[1];
	regs->dx = args[2];
	regs->r10 = args[3];
	regs->r8 = args[4];
	regs->r9 = args[5];
	return x64_sys_call(regs, array_index_nospec(nr, NR_syscalls));
}

#endif
