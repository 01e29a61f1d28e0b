// SPDX-License-Identifier: GPL-2.0
/*
 * Calls that never sleep, run straight from the ring.
 *
 * Such a call is shorter than the copying and queueing of its entry, and has too
 * little code to gain by grouping. So the owner runs those at the ring's head
 * where they are. Anything unusual is left to flexsc_intake().
 */
#include "complete.h"
#include "guard.h"
#include "instant.h"
#include "intake.h"

/* Without workers nobody else writes the rings, so this needs no lock. */
static bool flexsc_owner_is_alone(struct flexsc_ctx *ctx)
{
	/* Pairs with the release in flexsc_worker_main(). */
	return ctx->parking && !ctx->remote && !smp_load_acquire(&ctx->nr_workers);
}

static bool flexsc_is_watched(void)
{
	return test_syscall_work(SECCOMP) || flexsc_audited() ||
	       trace_flexsc_submit_enabled() || trace_flexsc_start_enabled() ||
	       trace_flexsc_complete_enabled();
}

static __always_inline bool flexsc_run_instant(struct flexsc_entry *entry)
{
	struct pt_regs regs __uninitialized;
	u32 nr = READ_ONCE(entry->nr);

	if (!(flexsc_policy_of(nr) & FLEXSC_INSTANT) || READ_ONCE(entry->flags) ||
	    READ_ONCE(entry->nargs) != FLEXSC_MAX_ARGS ||
	    READ_ONCE(entry->status) != FLEXSC_STATUS_SUBMITTED)
		return false;

	/* None of them has more than three. */
	regs.di = READ_ONCE(entry->args[0]);
	regs.si = READ_ONCE(entry->args[1]);
	regs.dx = READ_ONCE(entry->args[2]);
	WRITE_ONCE(entry->result, x64_sys_call(&regs, nr & (FLEXSC_NR_POLICIES - 1)));
	WRITE_ONCE(entry->outcome, 0);
	/* As in flexsc_report(). */
	smp_store_release(&entry->status, FLEXSC_STATUS_DONE);
	return true;
}

static noinline void flexsc_run_from(struct flexsc_ctx *ctx, u32 head, u32 waiting)
{
	u32 count;

	if (waiting > ctx->sq_size || !flexsc_owner_is_alone(ctx) || ctx->too_long ||
	    flexsc_is_watched())
		return;

	waiting = min(waiting, FLEXSC_MAX_INTAKE);
	for (count = 0; count < waiting; count++) {
		u32 index = flexsc_sq_word(ctx, head + count);

		if (!flexsc_is_free(ctx, &index) || !flexsc_run_instant(&ctx->entries[index]))
			break;
		WRITE_ONCE(ctx->cq[(ctx->cq_tail + count) & (ctx->cq_size - 1)], index);
	}
	if (!count)
		return;

	ctx->cq_tail += count;
	/* As in flexsc_publish(). */
	smp_store_release(&ctx->control->cq_tail, ctx->cq_tail);
	flexsc_note_intake(ctx, head + count, count);
	flexsc_count_executed(ctx, count);
}

void flexsc_run_instants(struct flexsc_ctx *ctx)
{
	/* As in flexsc_intake(). */
	u32 tail = smp_load_acquire(&ctx->control->sq_tail);
	u32 head = READ_ONCE(ctx->sq_head), index = flexsc_sq_word(ctx, head);

	/* Most batches begin with another call, and should pay little for this. */
	if (tail != head && flexsc_is_free(ctx, &index) &&
	    (flexsc_policy_of(READ_ONCE(ctx->entries[index].nr)) & FLEXSC_INSTANT))
		flexsc_run_from(ctx, head, tail - head);
}
