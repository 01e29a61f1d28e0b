/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_EXECUTE_H
#define _KERNEL_FLEXSC_EXECUTE_H

#include "context.h"

void flexsc_execute(struct flexsc_worker *worker);
void flexsc_abandon(struct flexsc_ctx *ctx);

#endif
