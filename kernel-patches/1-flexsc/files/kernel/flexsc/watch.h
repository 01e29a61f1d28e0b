/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_WATCH_H
#define _KERNEL_FLEXSC_WATCH_H

#include "wait.h"

void flexsc_watch_init(struct flexsc_ctx *ctx);
long flexsc_open_watch(struct flexsc_ctx *ctx);

/* By way of an interrupt, since the watcher may be an epoll on which a call is parked. */
static inline void flexsc_notify_watchers(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	if (unlikely(ctx->watchers_asleep) && (ctx->dying || flexsc_has_news(ctx))) {
		ctx->watchers_asleep = false;
		irq_work_queue(&ctx->alarm);
	}
}

#endif
