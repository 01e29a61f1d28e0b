/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_OWNER_H
#define _KERNEL_FLEXSC_OWNER_H

#include "context.h"

void flexsc_owner_run(struct flexsc_ctx *ctx);
bool flexsc_owner_help(struct flexsc_ctx *ctx);

#endif
