// SPDX-License-Identifier: GPL-2.0
/*
 * Page faults that would make an owner wait for the disk, and with it every
 * call that is parked and every user-level thread that it runs.
 */
#include <linux/mm.h>
#include <linux/sched/signal.h>

#include "context.h"

/*
 * Asked once the fault has dropped its lock, and would wait for a folio. After
 * a yes, the fault returns VM_FAULT_RETRY. In user mode the signal comes before
 * that retry. In a call that is only being tried, the access fails instead.
 */
bool flexsc_defers_fault(const struct vm_fault *vmf)
{
	struct flexsc_ctx *ctx = current->flexsc;
	kernel_siginfo_t info;

	if (!ctx)
		return false;
	if (flexsc_trying()) {
		ctx->fault_refused = true;
		return true;
	}
	if (!(vmf->flags & FAULT_FLAG_USER) || !ctx->is_carrier ||
	    sigismember(&current->blocked, SIGSYS))
		return false;

	clear_siginfo(&info);
	info.si_signo = SIGSYS;
	info.si_code = SI_KERNEL;
	info.si_addr = (void __user *)vmf->address;
	send_sig_info(SIGSYS, &info, current);
	/* Not if the signal is ignored. */
	return signal_pending(current);
}

bool flexsc_fault_was_refused(void)
{
	return flexsc_trying() && current->flexsc && current->flexsc->fault_refused;
}
