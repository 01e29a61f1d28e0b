/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The life of a posted call:
 *
 *   intake    the entry is copied into a struct flexsc_call and queued
 *   claim     an executor moves some queued calls into its private batch
 *   execute   it runs them one by one, with no lock and no atomic operation
 *   commit    it publishes the results, and parks what waits for a socket
 *
 * An executor is the owner inside flexsc_wait(), or a syscall thread
 * ("worker"). The owner only ever tries a call, and leaves it to a worker if
 * it would wait. Of a chain, one call at a time is queued.
 */
#ifndef _KERNEL_FLEXSC_CALL_H
#define _KERNEL_FLEXSC_CALL_H

#include <linux/cache.h>
#include <linux/wait.h>
#include <uapi/linux/flexsc.h>

enum flexsc_call_state {
	FLEXSC_CALL_FREE,
	FLEXSC_CALL_ACTIVE,	/* queued, in a batch, or in an unfinished chain */
	FLEXSC_CALL_PARKED,
};

/* What an executor leaves for flexsc_commit_batch() to do. */
enum flexsc_step {
	FLEXSC_STEP_COMPLETE,
	FLEXSC_STEP_PARK,
	FLEXSC_STEP_RETRY,
	FLEXSC_STEP_PAUSE,	/* it has to wait briefly, as for the disk */
	FLEXSC_STEP_THREAD,	/* it may block: only a worker can run it */
};

/* Who runs a call next, and how. */
enum flexsc_route {
	FLEXSC_ROUTE_TRY,	/* anyone, without waiting */
	FLEXSC_ROUTE_PAUSE,	/* a worker, which waits only briefly */
	FLEXSC_ROUTE_THREAD,	/* a worker, as if it had trapped */
	FLEXSC_ROUTE_FUSED,	/* nobody: the call before it did its work */
};

/*
 * The kernel's copy of an entry, and the truth about its state. A call that
 * does not wait touches only the first two cache lines.
 */
struct flexsc_call {
	union {
		struct list_head	link;	/* in a queue or a batch */
		struct flexsc_call	*next;	/* on the run list */
	};
	u64			args[FLEXSC_MAX_ARGS];

	struct flexsc_ctx	*ctx;
	s64			result;
	/* NULL outside a chain. The first call's @then skips what is finished. */
	struct flexsc_call	*first;
	struct flexsc_call	*then;
	/* What it waits for. It is set from the first try on. */
	struct file		*file;
	u32			nr;
	u32			sent;
	u16			index;
	u16			events;
	u16			file_type;	/* of @file */
	u8			flags;
	u8			policy;
	u8			route;
	u8			step;
	u8			spurious_wakeups;
	bool			may_block;	/* as of its first try */
	bool			has_waited;	/* for its socket */
	bool			is_short;	/* and so ends its chain */
	u8			outcome;
	/* Written under ctx->lock, or by the one executor that has the call. */
	u8			state;
	bool			cancel;
	bool			woken;		/* before it could be parked */

	struct flexsc_worker	*blocked;	/* asleep in this call */
	struct file		*source;	/* of a sendfile() that has @file */
	int			disconnects;	/* its socket's, when a connect() began */
	struct wait_queue_head	*head;
	struct wait_queue_entry	wait;
} ____cacheline_aligned;

static inline void __user *flexsc_pointer(const struct flexsc_call *call, int arg)
{
	return u64_to_user_ptr(call->args[arg]);
}

#endif
