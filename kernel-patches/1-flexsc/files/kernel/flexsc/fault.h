/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_FAULT_H
#define _KERNEL_FLEXSC_FAULT_H

#include "context.h"

/*
 * Makes the current thread give up where it would wait, until flexsc_end_try().
 * The call that it runs meanwhile must be one that a worker can repeat or
 * resume.
 */
static inline void flexsc_begin_try(void)
{
	current->flexsc_trying = true;
}

/* Returns false if a page fault was refused, to avoid waiting for the disk. */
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
