// SPDX-License-Identifier: GPL-2.0
/*
 * Page faults that would make an owner wait for the disk, and with it every
 * call that is parked.
 */
#include "context.h"

/*
 * Asked once the fault has dropped its lock, and would wait for a folio. After
 * a yes, the fault returns VM_FAULT_RETRY. In a call that is only being tried,
 * the access then fails.
 */
bool flexsc_defers_fault(const struct vm_fault *vmf)
{
	struct flexsc_ctx *ctx = current->flexsc;

	if (!ctx)
		return false;
	if (flexsc_trying()) {
		ctx->fault_refused = true;
		return true;
	}
	return false;
}

bool flexsc_fault_was_refused(void)
{
	return flexsc_trying() && current->flexsc && current->flexsc->fault_refused;
}
