/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The calls that the owner is about to try, in groups of one kind, and the
 * groups as they first came. It is a queue that nobody else sees and that
 * nothing leaves early, so adding a call takes two stores and taking it none.
 */
#ifndef _KERNEL_FLEXSC_AGENDA_H
#define _KERNEL_FLEXSC_AGENDA_H

#include "queue.h"

struct flexsc_agenda {
	unsigned int		head, tail;		/* in @order */
	u8			order[FLEXSC_NR_KINDS];
	struct flexsc_call	*first[FLEXSC_NR_KINDS];
	struct flexsc_call	*last[FLEXSC_NR_KINDS];	/* NULL if there is no group */
};

static inline bool flexsc_agenda_is_empty(const struct flexsc_agenda *agenda)
{
	return agenda->head == agenda->tail;
}

static __always_inline void flexsc_agenda_add(struct flexsc_agenda *agenda,
					      struct flexsc_call *call)
{
	unsigned int kind = flexsc_kind(call);
	struct flexsc_call *last = agenda->last[kind];

	agenda->last[kind] = call;
	if (likely(last)) {
		last->next = call;
	} else {
		agenda->first[kind] = call;
		agenda->order[agenda->tail++ % FLEXSC_NR_KINDS] = kind;
	}
}

/* Closes the first group, so that newcomers cannot hold back those behind it. */
static inline struct flexsc_call *flexsc_agenda_take(struct flexsc_agenda *agenda)
{
	unsigned int kind;

	if (flexsc_agenda_is_empty(agenda))
		return NULL;
	kind = agenda->order[agenda->head++ % FLEXSC_NR_KINDS];
	agenda->last[kind]->next = NULL;
	agenda->last[kind] = NULL;
	return agenda->first[kind];
}

#endif
