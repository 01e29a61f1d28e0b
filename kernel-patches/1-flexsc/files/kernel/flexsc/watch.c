// SPDX-License-Identifier: GPL-2.0
/*
 * The "watch" is the descriptor that FLEXSC_WAIT_DESCRIPTOR returns, for an
 * owner that sleeps in a poll and not in flexsc_wait(). It is readable while
 * there is a completion, or a call that only the owner can move on.
 *
 * A descriptor can outlive its registration, so it pins only a small struct
 * flexsc_watch, and not the context.
 *
 * Lock order: watch->lock, then ctx->lock.
 */
#include <linux/anon_inodes.h>
#include <linux/irq_work.h>
#include <linux/poll.h>
#include <linux/slab.h>

#include "wait.h"
#include "watch.h"

struct flexsc_watch {
	refcount_t		refs;		/* the registration and each file */
	struct wait_queue_head	waiters;
	struct irq_work		wakeup;

	spinlock_t		lock;		/* guards @ctx */
	struct flexsc_ctx	*ctx;		/* NULL once the registration has ended */

	/* What the waiters were last woken for. ctx->lock guards these. */
	u32			cq_tail;
	bool			owner_needed;
};

static void flexsc_put_watch(struct flexsc_watch *watch)
{
	if (refcount_dec_and_test(&watch->refs))
		kfree(watch);
}

static __poll_t flexsc_watch_poll(struct file *file, struct poll_table_struct *table)
{
	struct flexsc_watch *watch = file->private_data;

	poll_wait(file, &watch->waiters, table);
	guard(spinlock)(&watch->lock);
	if (!watch->ctx)
		return EPOLLHUP;
	guard(spinlock_irqsave)(&watch->ctx->lock);
	return flexsc_has_events(watch->ctx) ? EPOLLIN | EPOLLRDNORM : 0;
}

static int flexsc_watch_release(struct inode *inode, struct file *file)
{
	flexsc_put_watch(file->private_data);
	return 0;
}

static const struct file_operations flexsc_watch_fops = {
	.poll		= flexsc_watch_poll,
	.release	= flexsc_watch_release,
};

static void flexsc_wake_waiters(struct irq_work *work)
{
	struct flexsc_watch *watch = container_of(work, struct flexsc_watch, wakeup);

	wake_up_poll(&watch->waiters, EPOLLIN | EPOLLRDNORM);
}

/*
 * Returns true if there is a new event and a waiter to wake. An edge-triggered
 * waiter needs a wake-up for each new event, even if earlier ones are still
 * unread.
 */
static bool flexsc_watch_has_edge(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	struct flexsc_watch *watch = ctx->watch;
	bool needed = flexsc_owner_is_needed(ctx);
	bool edge = ctx->cq_tail != watch->cq_tail || (needed && !watch->owner_needed);

	lockdep_assert_held(&ctx->lock);
	watch->cq_tail = ctx->cq_tail;
	watch->owner_needed = needed;
	/* ctx->lock orders this check against flexsc_watch_poll() adding a waiter. */
	return edge && data_race(!list_empty(&watch->waiters.head));
}

/*
 * Called as the owner enters flexsc_wait(). Any work that is still waiting for
 * the owner afterwards counts as a new event.
 */
void flexsc_watch_rearm(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	ctx->watch->owner_needed = false;
}

/*
 * Wakes the waiters if there is a new event. A waiter may be an epoll on which a
 * call is parked, and that call's wake-up takes ctx->lock, which is held here.
 * So the wake-up is deferred to an irq_work.
 */
void flexsc_watch_notify(struct flexsc_ctx *ctx)
	__must_hold(&ctx->lock)
{
	if (flexsc_watch_has_edge(ctx))
		irq_work_queue(&ctx->watch->wakeup);
}

/* As flexsc_watch_notify(), for the owner when it holds no lock and needs no irq_work. */
void flexsc_watch_notify_now(struct flexsc_ctx *ctx)
{
	bool edge;

	spin_lock_irq(&ctx->lock);
	edge = flexsc_watch_has_edge(ctx);
	spin_unlock_irq(&ctx->lock);
	if (edge)
		flexsc_wake_waiters(&ctx->watch->wakeup);
}

static int flexsc_add_watch(struct flexsc_ctx *ctx)
{
	struct flexsc_watch *watch = kzalloc(sizeof(*watch), GFP_KERNEL_ACCOUNT);

	if (!watch)
		return -ENOMEM;
	refcount_set(&watch->refs, 1);
	init_waitqueue_head(&watch->waiters);
	init_irq_work(&watch->wakeup, flexsc_wake_waiters);
	spin_lock_init(&watch->lock);
	watch->ctx = ctx;

	guard(spinlock_irq)(&ctx->lock);
	watch->cq_tail = ctx->cq_tail;
	ctx->watch = watch;
	return 0;
}

long flexsc_open_watch(struct flexsc_ctx *ctx)
{
	int fd = ctx->watch ? 0 : flexsc_add_watch(ctx);

	if (fd)
		return fd;
	refcount_inc(&ctx->watch->refs);
	fd = anon_inode_getfd("[flexsc]", &flexsc_watch_fops, ctx->watch, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		flexsc_put_watch(ctx->watch);
	return fd;
}

/* Detaches the watch from the registration. Its descriptors then report EPOLLHUP. */
void flexsc_close_watch(struct flexsc_ctx *ctx)
{
	struct flexsc_watch *watch = ctx->watch;

	if (!watch)
		return;
	scoped_guard(spinlock_irq, &ctx->lock)
		ctx->watch = NULL;
	scoped_guard(spinlock, &watch->lock)
		watch->ctx = NULL;
	irq_work_sync(&watch->wakeup);
	wake_up_all(&watch->waiters);
	flexsc_put_watch(watch);
}
