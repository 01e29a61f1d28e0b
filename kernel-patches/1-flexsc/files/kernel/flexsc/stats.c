// SPDX-License-Identifier: GPL-2.0
/*
 * The tracepoints, and the counters in /proc/flexsc.
 */
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

#include "context.h"
#include "limits.h"
#include "stats.h"

#define CREATE_TRACE_POINTS
#include "trace.h"

DEFINE_PER_CPU(struct flexsc_stats, flexsc_stats);

static u64 flexsc_sum(size_t offset)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu) {
		u64 *counter = (void *)per_cpu_ptr(&flexsc_stats, cpu) + offset;

		sum += READ_ONCE(*counter);
	}
	return sum;
}

#define FLEXSC_COUNTER(name)	{ #name, offsetof(struct flexsc_stats, name) }

static const struct {
	const char	*name;
	size_t		offset;
} flexsc_counters[] = {
	FLEXSC_COUNTER(posted),
	FLEXSC_COUNTER(executed),
	FLEXSC_COUNTER(executed_off_owner),
	FLEXSC_COUNTER(not_executed),
	FLEXSC_COUNTER(cancelled),
	FLEXSC_COUNTER(parked),
	FLEXSC_COUNTER(handoffs),
	FLEXSC_COUNTER(waits),
	FLEXSC_COUNTER(threads_created),
	FLEXSC_COUNTER(threads_exited),
	FLEXSC_COUNTER(cores_recruited),
	FLEXSC_COUNTER(cores_released),
	FLEXSC_COUNTER(spin_ns),
	FLEXSC_COUNTER(executed_by_owner),
	FLEXSC_COUNTER(chains),
	FLEXSC_COUNTER(fused),
	FLEXSC_COUNTER(skipped),
	FLEXSC_COUNTER(without_buffer),
};

static int flexsc_stats_show(struct seq_file *m, void *unused)
{
	int cpu;

	for (int i = 0; i < ARRAY_SIZE(flexsc_counters); i++)
		seq_printf(m, "%s %llu\n", flexsc_counters[i].name,
			   flexsc_sum(flexsc_counters[i].offset));
	for (int i = 0; i < FLEXSC_BATCH_BUCKETS; i++)
		seq_printf(m, "batches_of_%u %llu\n", 1U << i,
			   flexsc_sum(offsetof(struct flexsc_stats, batches[i])));
	for_each_possible_cpu(cpu)
		seq_printf(m, "executed_on_cpu%d %llu\n", cpu,
			   READ_ONCE(per_cpu(flexsc_stats, cpu).executed));
	return 0;
}

/* Returns the kernel memory that a registration uses, apart from its syscall threads. */
static size_t flexsc_bytes(const struct flexsc_ctx *ctx)
{
	void *end = ctx->entries + ctx->nr_entries;

	return struct_size(ctx, cores, ctx->nr_cores) + FLEXSC_MAX_PAGES * sizeof(*ctx->calls) +
	       ctx->nr_entries * sizeof(**ctx->calls) + PAGE_SIZE + (end - (void *)ctx->sq);
}

static int flexsc_owners_show(struct seq_file *m, void *unused)
{
	struct pid_namespace *ns = proc_pid_ns(file_inode(m->file)->i_sb);
	struct flexsc_ctx *ctx;

	seq_puts(m, "pid tid entries bytes posted parked threads runners\n");
	guard(mutex)(&flexsc_owners_lock);
	list_for_each_entry(ctx, &flexsc_owners, link) {
		pid_t tid = task_pid_nr_ns(ctx->owner, ns);

		guard(task_lock)(ctx->owner);
		/* Skip owners that are outside this PID namespace, or are unregistering. */
		if (!tid || ctx->owner->flexsc != ctx)
			continue;
		guard(spinlock_irq)(&ctx->lock);
		seq_printf(m, "%d %d %u %zu %llu %u %u %u\n",
			   task_tgid_nr_ns(ctx->owner, ns), tid, ctx->nr_entries,
			   flexsc_bytes(ctx), ctx->nr_posted, ctx->nr_parked,
			   ctx->nr_workers, ctx->nr_runners);
	}
	return 0;
}

static int __init flexsc_proc_init(void)
{
	struct proc_dir_entry *dir = proc_mkdir("flexsc", NULL);

	if (!dir || !proc_create_single("stats", 0444, dir, flexsc_stats_show) ||
	    !proc_create_single("owners", 0400, dir, flexsc_owners_show))
		return -ENOMEM;
	return 0;
}
late_initcall(flexsc_proc_init);
