/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_FAULT_H
#define _KERNEL_FLEXSC_FAULT_H

#include "context.h"

/* For the owner, around a call that it must be able to make again. */
static inline void flexsc_begin_try(void)
{
	current->flexsc_trying = true;
}

/* Returns false if the call was cut short by memory that is on the disk. */
static inline bool flexsc_end_try(void)
{
	struct flexsc_ctx *ctx = current->flexsc;

	current->flexsc_trying = false;
	if (likely(!ctx || !ctx->fault_refused))
		return true;
	ctx->fault_refused = false;
	return false;
}

#endif
