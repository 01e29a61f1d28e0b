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
 * ("worker"). To "try" a call is to run its fast path, which gives up where the
 * ordinary handler would wait. The owner only ever tries a call, and leaves it
 * to a worker if it would wait. Only one call of a chain is queued at a time.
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
	FLEXSC_STEP_PAUSE,	/* a worker must wait briefly, as for the disk */
	FLEXSC_STEP_THREAD,	/* the call may block, so a worker must run it */
};

/* Who runs a call next, and how. */
enum flexsc_route {
	FLEXSC_ROUTE_TRY,	/* any executor, without waiting */
	FLEXSC_ROUTE_PAUSE,	/* a worker, which waits only briefly */
	FLEXSC_ROUTE_THREAD,	/* a worker, which may block as a trap would */
	FLEXSC_ROUTE_FUSED,	/* nobody: the previous call did its work */
};

/*
 * The kernel's copy of an entry. User space can rewrite the entry, so only this
 * copy is trusted. A call that does not wait touches only the first two cache
 * lines.
 *
 * A call is "short" if it moved less data than it was asked to.
 */
struct flexsc_call {
	union {
		struct list_head	link;	/* in a queue or a batch */
		struct flexsc_call	*next;	/* on the run list */
	};
	u64			args[FLEXSC_MAX_ARGS];

	struct flexsc_ctx	*ctx;
	s64			result;
	/*
	 * The first and the next call of this call's chain, or NULL outside a
	 * chain. In the first call, @then skips the calls that have finished.
	 */
	struct flexsc_call	*first;
	struct flexsc_call	*then;
	/*
	 * The file that the fast path works on, from the first try until the
	 * call ends.
	 */
	struct file		*file;
	u32			nr;
	u32			sent;
	u16			index;
	u16			events;
	u16			file_type;	/* FLEXSC_FILE_* type of @file */
	u8			flags;
	u8			policy;
	u8			route;
	u8			step;
	u8			spurious_wakeups;
	bool			may_block;	/* it could block, as of its first try */
	bool			has_waited;	/* it has waited for its socket */
	bool			is_short;	/* it was short, which ends its chain */
	u8			outcome;
	/* Written under ctx->lock, or by the one executor that has the call. */
	u8			state;
	bool			cancel;
	bool			woken;		/* a wake-up came after flexsc_arm() */

	struct flexsc_worker	*blocked;	/* the worker that blocked in this call */
	struct file		*source;	/* the input file of a sendfile() */
	int			disconnects;	/* sk_disconnects when connect() began */
	struct wait_queue_head	*head;
	struct wait_queue_entry	wait;
} ____cacheline_aligned;

static inline void __user *flexsc_pointer(const struct flexsc_call *call, int arg)
{
	return u64_to_user_ptr(call->args[arg]);
}

#endif
