// SPDX-License-Identifier: GPL-2.0
/*
 * The order in which queued calls run: in groups of one kind, and the groups
 * as they first came. A group closes when a claim reaches it, so newcomers
 * cannot hold back for ever the groups behind it.
 */
#include "queue.h"

static void flexsc_open_group(struct flexsc_queue *queue, struct flexsc_call *last)
{
	queue->last[flexsc_kind(last)] = last;
	queue->open |= BIT_ULL(flexsc_kind(last));
}

/* The last group needs no record until another comes behind it. */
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

/* @batch must be empty. */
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
