// SPDX-License-Identifier: GPL-2.0
/*
 * Carriers: owners that run many user-level threads, all of which stop while the
 * carrier waits.
 */
#include <linux/mm.h>
#include <linux/sched/signal.h>

#include "carrier.h"
#include "context.h"

/*
 * A carrier blocks signals while its scheduler runs, for a moment and very often.
 * A pending signal stays with it meanwhile, and does not move to another thread.
 */
bool flexsc_is_carrier(const struct task_struct *task)
{
	return task == current && task->flexsc && task->flexsc->is_carrier;
}

/*
 * Reports a user-mode fault that would wait for the disk as SIGSYS, so that the
 * scheduler can run another thread. Returns false if the fault has to wait.
 */
bool flexsc_signal_fault(const struct vm_fault *vmf)
{
	kernel_siginfo_t info;

	if (!(vmf->flags & FAULT_FLAG_USER) || sigismember(&current->blocked, SIGSYS))
		return false;

	clear_siginfo(&info);
	info.si_signo = SIGSYS;
	info.si_code = SI_KERNEL;
	info.si_addr = (void __user *)vmf->address;
	send_sig_info(SIGSYS, &info, current);
	/* Nothing is pending if the program ignores the signal. */
	return signal_pending(current);
}
