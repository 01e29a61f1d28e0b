/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Exposed sockets. The rings only ever hold copies: a received byte stays in
 * its socket until the process has consumed it, and the send ring can always
 * be forced into the socket. So a socket can become a plain one at any time.
 *
 * The process can rewrite shared memory at any time. The kernel keeps its own
 * positions, and checks the process's against them.
 *
 * Lock order: arena->mutex, a file's wait queue, arena->lock.
 */
#ifndef _KERNEL_FLEXSC_ARENA_H
#define _KERNEL_FLEXSC_ARENA_H

#include <linux/mutex.h>
#include <linux/poll.h>
#include <uapi/linux/flexsc_sockets.h>

#include "../limits.h"
#include "../pages.h"
#include "../stats.h"
#include "../worker.h"

enum flexsc_slot_kind {
	FLEXSC_SLOT_FREE,
	FLEXSC_SLOT_CONNECTION,
	FLEXSC_SLOT_LISTENER,
	FLEXSC_SLOT_WATCH,
};

/* The kernel's side of a slot. */
struct flexsc_exposed {
	struct flexsc_arena	*arena;
	struct flexsc_slot	*shared;
	struct file		*file;
	int			fd;
	u8			kind;
	bool			shut_down;
	u32			accept_flags;
	u32			flags;
	u32			generation;
	u32			rx_head;	/* up to here is gone from the socket */
	u32			rx_tail;
	u32			tx_head;
	struct list_head	link;		/* ready, under arena->lock; or free */
	struct wait_queue_head	*head;
	struct wait_queue_entry	wait;
};

struct flexsc_arena {
	/* Fixed by the set-up, which stores @control last. */
	struct flexsc_arena_control	*control;
	struct flexsc_arena_params	params;
	struct mm_struct		*mm;
	struct flexsc_account		*account;
	struct flexsc_exposed		*slots;
	u32				*dirty;
	u32				*events;
	u8				*rings;

	/* Guards the slots, and these. */
	struct mutex		mutex;
	struct list_head	free;
	u32			dirty_head;
	u32			event_tail;
	bool			unannounced;	/* events that woke no sleeper yet */
	bool			pumping;

	spinlock_t		lock;
	struct list_head	ready;
	u32			sequence;

	struct wait_queue_head	pump_queue;
	struct wait_queue_head	sleepers;
};

static inline u32 flexsc_slot_number(const struct flexsc_exposed *slot)
{
	return slot - slot->arena->slots;
}

/* The send ring follows it. */
static inline u8 *flexsc_rx_ring(const struct flexsc_exposed *slot)
{
	struct flexsc_arena *arena = slot->arena;

	return arena->rings + 2UL * flexsc_slot_number(slot) * arena->params.ring_bytes;
}

static inline bool flexsc_any_dirty(const struct flexsc_arena *arena)
{
	return READ_ONCE(arena->control->dirty_tail) != READ_ONCE(arena->dirty_head);
}

/* pump.c */
bool flexsc_rings_allowed(void);
void flexsc_serve_round(struct flexsc_arena *arena);
long flexsc_pump(struct flexsc_arena *arena);

/* sleep.c */
void flexsc_announce(struct flexsc_arena *arena);
long flexsc_arena_wait(struct flexsc_arena *arena, const void __user *from);

/* slots.c. All but the first need arena->mutex. */
void flexsc_mark_ready(struct flexsc_exposed *slot);
long flexsc_expose(struct flexsc_arena *arena, const struct flexsc_expose *request);
void flexsc_notify(struct flexsc_exposed *slot);
void flexsc_raise(struct flexsc_exposed *slot, u32 flags);
void flexsc_serve(struct flexsc_exposed *slot);
void flexsc_detach(struct flexsc_exposed *slot);
void flexsc_detach_all(struct flexsc_arena *arena);

/* stream.c */
bool flexsc_stream_suits(struct file *file);
void flexsc_stream_serve(struct flexsc_exposed *slot, u32 requests);
void flexsc_stream_finish(struct flexsc_exposed *slot, u32 requests);

#endif /* _KERNEL_FLEXSC_ARENA_H */
