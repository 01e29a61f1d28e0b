// SPDX-License-Identifier: GPL-2.0
/*
 * The order in which queued calls run. Calls of one kind form a group, and the
 * groups run in the order in which they were started. A group takes no more
 * calls once an executor has claimed some of it, so that new calls cannot
 * starve the groups behind it.
 */
#include "queue.h"

static void flexsc_open_group(struct flexsc_queue *queue, struct flexsc_call *last)
{
	queue->last[flexsc_kind(last)] = last;
	queue->open |= BIT_ULL(flexsc_kind(last));
}

/*
 * Adds @call to the open group of its kind, or starts a new group at the tail.
 * The group at the tail is recorded as open only when another starts behind it.
 * Until then, flexsc_queue_add() finds it through queue->tail_nr.
 */
void flexsc_join_group(struct flexsc_queue *queue, struct flexsc_call *call)
{
	unsigned int kind = flexsc_kind(call);

	if (queue->open & BIT_ULL(kind)) {
		list_add(&call->link, &queue->last[kind]->link);
		queue->last[kind] = call;
		return;
	}

	if (queue->count)
		flexsc_open_group(queue, list_last_entry(&queue->calls,
							 struct flexsc_call, link));
	list_add_tail(&call->link, &queue->calls);
	queue->tail_nr = call->nr;
}

/*
 * Moves up to @max calls from the front of @queue to @batch, which must be
 * empty.
 */
void flexsc_claim(struct flexsc_queue *queue, struct flexsc_batch *batch,
		  unsigned int max)
{
	unsigned int count = min(queue->count, max);

	if (count == queue->count) {
		list_splice_init(&queue->calls, &batch->calls);
		queue->open = 0;
	} else {
		struct list_head *last = &queue->calls;
		struct flexsc_call *call;

		for (unsigned int i = 0; i < count; i++)
			last = last->next;
		list_cut_position(&batch->calls, &queue->calls, last);
		if (queue->open)
			list_for_each_entry(call, &batch->calls, link)
				queue->open &= ~BIT_ULL(flexsc_kind(call));
	}
	WRITE_ONCE(queue->count, queue->count - count);
	batch->next = batch->calls.next;
}
