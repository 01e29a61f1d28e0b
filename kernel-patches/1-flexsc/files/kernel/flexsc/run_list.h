/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The calls that the owner is about to try, in groups of one kind, and the
 * groups as they first came. It is a queue that nobody else sees and that
 * nothing leaves early, so adding a call takes two stores and taking it none.
 */
#ifndef _KERNEL_FLEXSC_RUN_LIST_H
#define _KERNEL_FLEXSC_RUN_LIST_H

#include "queue.h"

struct flexsc_run_list {
	unsigned int		head, tail;		/* in @order */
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

/* Closes the first group, so that newcomers cannot hold back those behind it. */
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
