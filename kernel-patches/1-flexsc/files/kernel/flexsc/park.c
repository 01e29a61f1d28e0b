// SPDX-License-Identifier: GPL-2.0
/*
 * Parking: a call waits on its file's wait queue and holds no thread.
 *
 * While the executor runs its batch, it "arms" the call by adding it to the
 * wait queue. It marks the call as parked only when it commits the batch. A
 * wake-up in between sets call->woken, and the call is then queued again
 * instead. The wake-up callback only queues the call, and the next executor
 * tries it again.
 */
#include <linux/poll.h>

#include "cores.h"
#include "park.h"
#include "stats.h"
#include "trace.h"
#include "wait.h"

struct flexsc_poll {
	struct poll_table_struct	table;
	struct flexsc_call		*call;
};

static __poll_t flexsc_events(const struct flexsc_call *call)
{
	return (__force __poll_t)call->events;
}

/* Under memory pressure a socket can poll as ready and still say EAGAIN. */
#define FLEXSC_MAX_SPURIOUS_WAKEUPS	8

void flexsc_park(struct flexsc_call *call)
	__must_hold(&call->ctx->lock)
{
	lockdep_assert_held(&call->ctx->lock);
	if (call->woken || flexsc_cancelled(call)) {
		flexsc_enqueue(call->ctx, call);
		return;
	}
	trace_flexsc_park(call);
	flexsc_count(parked, 1);
	call->state = FLEXSC_CALL_PARKED;
	call->ctx->nr_parked++;
}

/* Queues a parked call again. The executor that takes it will disarm it. */
void flexsc_unpark(struct flexsc_call *call)
	__must_hold(&call->ctx->lock)
{
	call->state = FLEXSC_CALL_ACTIVE;
	call->ctx->nr_parked--;
	flexsc_enqueue(call->ctx, call);
}

static int flexsc_file_ready(struct wait_queue_entry *wait, unsigned int mode,
			     int sync, void *key)
{
	struct flexsc_call *call = container_of(wait, struct flexsc_call, wait);
	struct flexsc_ctx *ctx = call->ctx;

	if (key && !(key_to_poll(key) & flexsc_events(call)))
		return 0;

	scoped_guard(spinlock_irqsave, &ctx->lock) {
		call->woken = true;
		if (call->state == FLEXSC_CALL_PARKED) {
			flexsc_unpark(call);
			/*
			 * If the owner is asleep, it has to be woken anyway and
			 * can try the call itself, so wake no worker.
			 */
			if (ctx->remote && !ctx->owner_waiting)
				flexsc_dispatch(ctx);
			flexsc_notify_owner(ctx, false);
		}
	}

	/*
	 * This comes last, because @call and @ctx may be freed straight after.
	 * Pairs with list_empty_careful() in flexsc_disarm().
	 */
	list_del_init_careful(&wait->entry);
	return 1;
}

static void flexsc_poll_queue(struct file *file, struct wait_queue_head *head,
			      struct poll_table_struct *table)
{
	struct flexsc_call *call = container_of(table, struct flexsc_poll, table)->call;

	/* The files that park have one wait queue each. */
	if (call->head)
		return;
	call->head = head;
	init_waitqueue_func_entry(&call->wait, flexsc_file_ready);
	add_wait_queue(head, &call->wait);
}

/* Returns false, leaving the call unarmed, if the file is ready already. */
static bool flexsc_arm(struct flexsc_call *call, __poll_t events)
{
	struct flexsc_poll poll = { .call = call };

	call->events = (__force u16)(events | EPOLLERR | EPOLLHUP);
	call->woken = false;
	init_poll_funcptr(&poll.table, flexsc_poll_queue);
	poll.table._key = flexsc_events(call);

	if (!(vfs_poll(call->file, &poll.table) & flexsc_events(call)) && call->head)
		return true;
	flexsc_disarm(call);
	return false;
}

/*
 * Arms a call whose try would have blocked, and returns its next step. If the
 * file polls as ready, the call is retried, and after too many such retries it
 * is left to block on a worker.
 */
enum flexsc_step flexsc_await(struct flexsc_call *call, __poll_t events)
{
	if (flexsc_arm(call, events)) {
		call->spurious_wakeups = 0;
		return FLEXSC_STEP_PARK;
	}
	return ++call->spurious_wakeups < FLEXSC_MAX_SPURIOUS_WAKEUPS ?
	       FLEXSC_STEP_RETRY : FLEXSC_STEP_THREAD;
}

/*
 * Takes the call off its wait queue. The queue belongs to the file, which the
 * call must still hold.
 */
void flexsc_disarm(struct flexsc_call *call)
{
	struct wait_queue_head *head = call->head;

	if (!head)
		return;
	if (!list_empty_careful(&call->wait.entry)) {
		guard(spinlock_irq)(&head->lock);
		list_del_init(&call->wait.entry);
	}
	call->head = NULL;
}
