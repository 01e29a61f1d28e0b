/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The state of one registration. In "local mode" its calls run on the owner's
 * core, during flexsc_wait(). In "remote mode" they run on the cores that the
 * owner listed.
 *
 * Lock order: the wait queue that a call parks on, or the owner's task_lock(),
 * then ctx->lock, then the wait queue of the task that is being woken.
 */
#ifndef _KERNEL_FLEXSC_CONTEXT_H
#define _KERNEL_FLEXSC_CONTEXT_H

#include <linux/flexsc.h>
#include <linux/refcount.h>
#include <linux/workqueue.h>

#include "run_list.h"
#include "sleeper.h"

/*
 * The most calls that an executor takes from a queue at once. The remote limit
 * is small, so that the calls spread over the cores.
 */
#define FLEXSC_LOCAL_CLAIM	64
#define FLEXSC_REMOTE_CLAIM	16

/* At most one worker runs on a core at a time, and is called its runner. */
struct flexsc_core {
	unsigned int		cpu;		/* unused in local mode */
	struct flexsc_worker	*runner;
	struct list_head	idle;		/* the most recently used first */
	unsigned int		nr_idle;
	unsigned int		min_idle;	/* lowest @nr_idle since the last reaping */
};

struct flexsc_ctx {
	/*
	 * These are set at registration. When the registration grows,
	 * flexsc_use_memory() replaces the rings and the entries under @lock.
	 */
	struct task_struct	*owner;
	struct flexsc_call	**calls;	/* one array for each syscall page */
	struct flexsc_control	*control;
	u32			*sq;
	u32			*cq;
	struct flexsc_entry	*entries;
	u32			nr_entries;
	u32			sq_size;
	u32			cq_size;
	u32			spin_ns;
	bool			remote;
	bool			fast_paths;	/* if not, every call gets a thread */
	bool			fault_refused;	/* a try refused a page fault; owner only */
	struct flexsc_memory	*memory;
	struct flexsc_account	*account;

	u32			pkru;		/* the owner's PKRU at its last wait */
	u32			buffers_head;
	refcount_t		refs;		/* the owner and the workers */
	struct list_head	link;		/* in flexsc_owners */
	struct delayed_work	reaper;
	struct flexsc_sleeper	sleeper;

	/* Only the owner uses this list. It is empty in remote mode. */
	struct flexsc_run_list	run_list;

	/* Protects the fields below, including @cores. */
	spinlock_t		lock ____cacheline_aligned;
	u32			sq_head;
	u32			cq_tail;
	unsigned int		nr_runners;
	unsigned int		nr_busy;	/* workers that may touch user memory */
	unsigned int		nr_parked;
	unsigned int		nr_workers;
	u64			nr_posted;
	u32			want;		/* completions that end the wait */
	bool			owner_waiting;
	bool			woken;		/* a FLEXSC_WAIT_WAKE is pending */
	bool			corrupt;	/* a bad submission has yet to be reported */
	bool			too_long;	/* the next entry is in an overlong chain */
	bool			dying;
	long			exit_code;
	struct flexsc_watch	*watch;		/* NULL until FLEXSC_WAIT_DESCRIPTOR */
	struct list_head	workers;
	struct flexsc_queue	for_workers;
	struct flexsc_queue	for_owner;	/* calls to be moved to @run_list */

	unsigned int		nr_cores;
	struct flexsc_core	cores[] __counted_by(nr_cores);
};

void flexsc_put_ctx(struct flexsc_ctx *ctx);

static inline struct flexsc_call *flexsc_call_at(const struct flexsc_ctx *ctx, u32 index)
{
	return &ctx->calls[index / FLEXSC_ENTRIES_PER_PAGE][index % FLEXSC_ENTRIES_PER_PAGE];
}

static inline bool flexsc_cancelled(const struct flexsc_call *call)
{
	return READ_ONCE(call->cancel) || READ_ONCE(call->ctx->dying);
}

static inline bool flexsc_sq_pending(const struct flexsc_ctx *ctx)
{
	return READ_ONCE(ctx->control->sq_tail) != READ_ONCE(ctx->sq_head);
}

static inline bool flexsc_is_for_owner(const struct flexsc_ctx *ctx,
				       const struct flexsc_call *call)
{
	return call->route == FLEXSC_ROUTE_TRY && !ctx->remote;
}

static inline struct flexsc_queue *flexsc_queue_for(struct flexsc_ctx *ctx,
						    const struct flexsc_call *call)
	__must_hold(&ctx->lock)
{
	lockdep_assert_held(&ctx->lock);
	return flexsc_is_for_owner(ctx, call) ? &ctx->for_owner : &ctx->for_workers;
}

static inline void flexsc_enqueue(struct flexsc_ctx *ctx, struct flexsc_call *call)
	__must_hold(&ctx->lock)
{
	flexsc_queue_add(flexsc_queue_for(ctx, call), call);
}

#endif
