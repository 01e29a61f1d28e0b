// SPDX-License-Identifier: GPL-2.0
/*
 * The pump: one posted call that serves an arena for as long as it can.
 *
 * When the work stops it spins, then naps, and only then sleeps. While it naps
 * it still finds dirty slots by itself, so a busy process never has to trap.
 */
#include <linux/audit.h>
#include <linux/nospec.h>
#include <linux/sched/clock.h>
#include <linux/sched/signal.h>
#include <linux/seccomp.h>
#include <linux/task_work.h>

#include "arena.h"

#define FLEXSC_NAP_NS		(250 * NSEC_PER_USEC)
#define FLEXSC_NAPS		40
/* Slots between wake-ups, so that the process and the pump can overlap. */
#define FLEXSC_ANNOUNCE_EVERY	128

/* The rings make no system calls, so neither a filter nor audit would see them. */
bool flexsc_rings_allowed(void)
{
	return !seccomp_mode(&current->seccomp) && !(audit_n_rules && audit_context());
}

static void flexsc_take_dirty(struct flexsc_arena *arena)
{
	/* Pairs with the process's release, after it filled the ring. */
	u32 tail = smp_load_acquire(&arena->control->dirty_tail);
	u32 size = arena->params.queue_size;

	for (u32 head = tail - min(tail - arena->dirty_head, size); head != tail; head++) {
		u32 number = READ_ONCE(arena->dirty[head & (size - 1)]);
		struct flexsc_exposed *slot;

		if (number >= arena->params.slots)
			continue;
		slot = &arena->slots[array_index_nospec(number, arena->params.slots)];
		/* A full barrier. Pairs with the process's exchange. */
		xchg(&slot->shared->dirty, 0);
		if (slot->kind != FLEXSC_SLOT_FREE)
			flexsc_mark_ready(slot);
	}
	WRITE_ONCE(arena->dirty_head, tail);
}

static struct flexsc_exposed *flexsc_next(struct flexsc_arena *arena, struct list_head *round)
{
	struct flexsc_exposed *slot;

	guard(spinlock_irq)(&arena->lock);
	slot = list_first_entry_or_null(round, struct flexsc_exposed, link);
	if (slot)
		list_del_init(&slot->link);
	return slot;
}

static void flexsc_announce_events(struct flexsc_arena *arena)
{
	if (arena->unannounced)
		flexsc_announce(arena);
	arena->unannounced = false;
}

/* Serves each slot that is dirty or has been woken, once. */
void flexsc_serve_round(struct flexsc_arena *arena)
{
	struct flexsc_exposed *slot;
	unsigned int served = 0;
	LIST_HEAD(round);

	guard(mutex)(&arena->mutex);
	flexsc_take_dirty(arena);
	scoped_guard(spinlock_irq, &arena->lock)
		list_splice_init(&arena->ready, &round);

	while ((slot = flexsc_next(arena, &round))) {
		flexsc_serve(slot);
		if (++served % FLEXSC_ANNOUNCE_EVERY == 0) {
			flexsc_announce_events(arena);
			cond_resched();
		}
	}
	flexsc_announce_events(arena);
}

static bool flexsc_has_work(const struct flexsc_arena *arena)
{
	return flexsc_any_dirty(arena) || !list_empty(&arena->ready);
}

static void flexsc_pump_spin(struct flexsc_arena *arena, struct flexsc_ctx *ctx)
{
	u64 start = local_clock(), now = start;

	while (now - start < arena->params.spin_us * NSEC_PER_USEC &&
	       !flexsc_has_work(arena) && !need_resched() && !signal_pending(current) &&
	       raw_smp_processor_id() != task_cpu(ctx->owner)) {
		cpu_relax();
		now = local_clock();
	}
	flexsc_count(spin_ns, now - start);
}

static void flexsc_pump_rest(struct flexsc_arena *arena)
{
	ktime_t nap = FLEXSC_NAP_NS;
	DEFINE_WAIT(wait);

	for (unsigned int naps = 0;; naps++) {
		if (naps == FLEXSC_NAPS)
			WRITE_ONCE(arena->control->flags, FLEXSC_PUMP_ASLEEP);
		/*
		 * Its barrier pairs with the process's, between storing
		 * dirty_tail and loading the flags.
		 */
		prepare_to_wait(&arena->pump_queue, &wait, TASK_INTERRUPTIBLE);
		if (flexsc_has_work(arena) || signal_pending(current)) {
			if (naps >= FLEXSC_NAPS)
				WRITE_ONCE(arena->control->flags, 0);
			break;
		}
		schedule_hrtimeout_range(naps < FLEXSC_NAPS ? &nap : NULL,
					 FLEXSC_NAP_NS / 4, HRTIMER_MODE_REL);
	}
	finish_wait(&arena->pump_queue, &wait);
}

static long flexsc_pump_loop(struct flexsc_arena *arena, struct flexsc_worker *worker)
{
	while (!flexsc_identity_stale(worker) && flexsc_rings_allowed()) {
		flexsc_serve_round(arena);
		/* The last fput() of a closed socket is what sends its FIN. */
		if (task_work_pending(current))
			task_work_run();
		if (signal_pending(current))
			return -ERESTARTSYS;

		cond_resched();
		if (!flexsc_has_work(arena))
			flexsc_pump_spin(arena, worker->ctx);
		if (!flexsc_has_work(arena))
			flexsc_pump_rest(arena);
	}
	return -ESTALE;
}

long flexsc_pump(struct flexsc_arena *arena)
{
	struct flexsc_worker *worker = current->flexsc_worker;
	long result;

	if (!worker)
		return -EINVAL;
	if (!flexsc_rings_allowed())
		return -EPERM;

	scoped_guard(mutex, &arena->mutex) {
		if (arena->pumping)
			return -EBUSY;
		arena->pumping = true;
		WRITE_ONCE(arena->control->flags, 0);
	}

	result = flexsc_pump_loop(arena, worker);

	scoped_guard(mutex, &arena->mutex) {
		arena->pumping = false;
		/* Pairs with the process's barrier, after it stored dirty_tail. */
		smp_store_mb(arena->control->flags, FLEXSC_PUMP_GONE);
	}
	/* Whoever made these dirty saw a pump, and will not post another. */
	if (flexsc_rings_allowed() && !seccomp_mode(&worker->ctx->owner->seccomp))
		flexsc_serve_round(arena);
	flexsc_announce(arena);
	return result;
}
