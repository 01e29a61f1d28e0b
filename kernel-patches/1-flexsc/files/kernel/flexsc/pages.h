/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_PAGES_H
#define _KERNEL_FLEXSC_PAGES_H

#include "context.h"

struct flexsc_memory *flexsc_map_pages(struct flexsc_ctx *ctx, struct flexsc_params *params);
void flexsc_use_memory(struct flexsc_ctx *ctx, struct flexsc_memory *memory,
		       const struct flexsc_params *params);
void flexsc_free_calls(struct flexsc_ctx *ctx, u32 first_page);
int flexsc_alloc_calls(struct flexsc_ctx *ctx, u32 pages);
void flexsc_end_use(struct flexsc_memory *memory);
void flexsc_put_memory(struct flexsc_memory *memory);

#endif
