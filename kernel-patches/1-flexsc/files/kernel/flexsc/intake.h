/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_INTAKE_H
#define _KERNEL_FLEXSC_INTAKE_H

#include "context.h"
#include "opdef.h"

bool flexsc_intake(struct flexsc_ctx *ctx);

/* Sets the call's policy and route. Call it again whenever an argument changes. */
static inline void flexsc_classify(const struct flexsc_ctx *ctx, struct flexsc_call *call)
{
	u8 policy = flexsc_policy(call);

	call->policy = policy;
	if (likely((policy & FLEXSC_TRIED) && ctx->fast_paths))
		call->route = FLEXSC_ROUTE_TRY;
	else
		call->route = FLEXSC_ROUTE_THREAD;
}

#endif
