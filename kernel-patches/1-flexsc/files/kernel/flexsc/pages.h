/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_PAGES_H
#define _KERNEL_FLEXSC_PAGES_H

#include "context.h"

int flexsc_map_pages(struct flexsc_ctx *ctx, struct flexsc_params *params);
void flexsc_end_use(struct flexsc_memory *memory);
void flexsc_put_memory(struct flexsc_memory *memory);

#endif
