/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_WATCH_H
#define _KERNEL_FLEXSC_WATCH_H

#include "context.h"

long flexsc_open_watch(struct flexsc_ctx *ctx);
void flexsc_close_watch(struct flexsc_ctx *ctx);
void flexsc_watch_rearm(struct flexsc_ctx *ctx);
void flexsc_watch_notify(struct flexsc_ctx *ctx);
void flexsc_watch_notify_now(struct flexsc_ctx *ctx);

#endif
