/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_ISSUE_H
#define _KERNEL_FLEXSC_ISSUE_H

#include "guard.h"
#include "opdef.h"

enum flexsc_step flexsc_issue(struct flexsc_call *call, bool may_pause);
void flexsc_release_files(struct flexsc_call *call);
bool flexsc_waits_only_for_disk(const struct flexsc_call *call);

/* An audited call does not begin on a fast path, which would leave no record. */
static inline enum flexsc_step flexsc_try_unless_audited(struct flexsc_call *call, bool may_pause)
{
	if (!flexsc_audited() || call->file)
		return flexsc_issue(call, may_pause);
	call->route = FLEXSC_ROUTE_THREAD;
	return FLEXSC_STEP_THREAD;
}

#endif
