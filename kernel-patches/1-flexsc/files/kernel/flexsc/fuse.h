/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_FUSE_H
#define _KERNEL_FLEXSC_FUSE_H

#include <asm/unistd.h>

#include "call.h"

bool flexsc_may_fuse(const struct flexsc_call *call, const struct flexsc_call *last);
void flexsc_begin_fused(struct flexsc_call *call);
void flexsc_finish_fused(struct flexsc_call *call, long result, bool is_short);

bool __flexsc_holds_for_fin(const struct flexsc_call *call, const struct flexsc_call *last,
			    unsigned int flags);
void flexsc_send_fin(const struct flexsc_call *call, const struct flexsc_call *last, bool whole);

static inline bool flexsc_holds_for_fin(const struct flexsc_call *call,
					const struct flexsc_call *last, unsigned int flags)
{
	return last->then && last->then->nr == __NR_shutdown &&
	       __flexsc_holds_for_fin(call, last, flags);
}

#endif
