/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The run list holds the calls that the owner is about to try. As in a struct
 * flexsc_queue, calls of one kind form a group, and the groups keep the order
 * in which they were started. Only the owner sees the list, and no call leaves
 * it early, so adding a call takes two stores and taking one takes none.
 */
#ifndef _KERNEL_FLEXSC_RUN_LIST_H
#define _KERNEL_FLEXSC_RUN_LIST_H

#include "queue.h"

struct flexsc_run_list {
	unsigned int		head, tail;		/* positions in @order */
	/* A ring of the kinds that have a group, oldest first. */
	u8			order[FLEXSC_NR_KINDS];
	struct flexsc_call	*first[FLEXSC_NR_KINDS];
	struct flexsc_call	*last[FLEXSC_NR_KINDS];	/* NULL if there is no group */
};

static inline bool flexsc_run_list_is_empty(const struct flexsc_run_list *list)
{
	return list->head == list->tail;
}

static __always_inline void flexsc_run_list_add(struct flexsc_run_list *list,
						struct flexsc_call *call)
{
	unsigned int kind = flexsc_kind(call);
	struct flexsc_call *last = list->last[kind];

	list->last[kind] = call;
	if (likely(last)) {
		last->next = call;
	} else {
		list->first[kind] = call;
		list->order[list->tail++ % FLEXSC_NR_KINDS] = kind;
	}
}

/*
 * Removes the oldest group and returns its first call, or NULL. Later calls of
 * that kind start a new group, so they cannot starve the other groups.
 */
static inline struct flexsc_call *flexsc_run_list_take(struct flexsc_run_list *list)
{
	unsigned int kind;

	if (flexsc_run_list_is_empty(list))
		return NULL;
	kind = list->order[list->head++ % FLEXSC_NR_KINDS];
	list->last[kind]->next = NULL;
	list->last[kind] = NULL;
	return list->first[kind];
}

#endif
