/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_WAIT_H
#define _KERNEL_FLEXSC_WAIT_H

#include "context.h"

bool flexsc_owner_is_needed(const struct flexsc_ctx *ctx);
bool flexsc_has_events(const struct flexsc_ctx *ctx);
void flexsc_notify_owner(struct flexsc_ctx *ctx, bool this_cpu);

#endif
