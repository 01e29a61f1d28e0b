/* SPDX-License-Identifier: GPL-2.0 */
/* Queues of calls, and the batches that executors claim from them. */
#ifndef _KERNEL_FLEXSC_QUEUE_H
#define _KERNEL_FLEXSC_QUEUE_H

#include "call.h"

/*
 * A call's "kind" is its system call number modulo this. If two numbers are of
 * one kind, their calls merely share a group.
 */
#define FLEXSC_NR_KINDS		BITS_PER_TYPE(u64)

/* Calls of one kind stand together, so that their code is fetched once. */
struct flexsc_queue {
	struct list_head	calls;
	unsigned int		count;
	/* A hint: the system call number of the group at the tail. */
	u32			tail_nr;
	/* A bitmap of the kinds with an "open" group, which new calls join. */
	u64			open;
	/* The last call of each open group. */
	struct flexsc_call	*last[FLEXSC_NR_KINDS];
};

/* The calls before @next have been executed. */
struct flexsc_batch {
	struct list_head	calls;
	struct list_head	*next;
};

void flexsc_join_group(struct flexsc_queue *queue, struct flexsc_call *call);
void flexsc_claim(struct flexsc_queue *queue, struct flexsc_batch *batch,
		  unsigned int max);

static inline unsigned int flexsc_kind(const struct flexsc_call *call)
{
	return call->nr % FLEXSC_NR_KINDS;
}

static __always_inline void flexsc_queue_add(struct flexsc_queue *queue,
					     struct flexsc_call *call)
{
	if (likely(call->nr == queue->tail_nr))
		list_add_tail(&call->link, &queue->calls);
	else
		flexsc_join_group(queue, call);
	WRITE_ONCE(queue->count, queue->count + 1);
}

static inline struct flexsc_call *flexsc_queue_front(struct flexsc_queue *queue)
{
	return list_first_entry(&queue->calls, struct flexsc_call, link);
}

static inline void flexsc_batch_init(struct flexsc_batch *batch)
{
	INIT_LIST_HEAD(&batch->calls);
	batch->next = &batch->calls;
}

#endif
