// SPDX-License-Identifier: GPL-2.0
/*
 * A descriptor for an owner that sleeps in a poll, and not in flexsc_wait().
 */
#include <linux/anon_inodes.h>
#include <linux/poll.h>

#include "wait.h"
#include "watch.h"

static __poll_t flexsc_watch_poll(struct file *file, struct poll_table_struct *table)
{
	struct flexsc_ctx *ctx = file->private_data;

	poll_wait(file, &ctx->watchers, table);
	guard(spinlock_irqsave)(&ctx->lock);
	if (ctx->dying)
		return EPOLLHUP;
	/* Whoever is told that it is readable looks again, and so needs no wake-up. */
	ctx->watchers_asleep = !flexsc_has_news(ctx);
	return ctx->watchers_asleep ? 0 : EPOLLIN | EPOLLRDNORM;
}

static int flexsc_watch_release(struct inode *inode, struct file *file)
{
	flexsc_put_ctx(file->private_data);
	return 0;
}

static const struct file_operations flexsc_watch_fops = {
	.poll		= flexsc_watch_poll,
	.release	= flexsc_watch_release,
};

static void flexsc_wake_watchers(struct irq_work *work)
{
	wake_up_poll(&container_of(work, struct flexsc_ctx, alarm)->watchers, EPOLLIN);
}

void flexsc_watch_init(struct flexsc_ctx *ctx)
{
	init_waitqueue_head(&ctx->watchers);
	init_irq_work(&ctx->alarm, flexsc_wake_watchers);
}

long flexsc_open_watch(struct flexsc_ctx *ctx)
{
	int fd;

	refcount_inc(&ctx->refs);
	fd = anon_inode_getfd("[flexsc]", &flexsc_watch_fops, ctx, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		flexsc_put_ctx(ctx);
	return fd;
}
