/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_INSTANT_H
#define _KERNEL_FLEXSC_INSTANT_H

#include "context.h"

void flexsc_run_instants(struct flexsc_ctx *ctx);

#endif
