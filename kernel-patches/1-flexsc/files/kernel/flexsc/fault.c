// SPDX-License-Identifier: GPL-2.0
/*
 * Page faults that would make an owner wait for the disk, and with it every
 * call that is parked.
 */
#include "context.h"

/*
 * The fault handler calls this when it has dropped its lock and is about to
 * wait for a folio. If this returns true, the handler returns VM_FAULT_RETRY
 * without waiting. In a call that is only being tried, the access to user
 * memory then fails.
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
