/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_STATS_H
#define _KERNEL_FLEXSC_STATS_H

#include <linux/percpu.h>

#define FLEXSC_BATCH_BUCKETS	9

struct flexsc_stats {
	u64	posted;
	u64	executed;
	u64	executed_off_owner;
	u64	executed_by_owner;
	u64	not_executed;
	u64	cancelled;
	u64	parked;
	u64	chains;
	u64	fused;
	u64	skipped;
	u64	without_buffer;
	u64	handoffs;
	u64	waits;
	u64	threads_created;
	u64	threads_exited;
	u64	cores_recruited;
	u64	cores_released;
	u64	spin_ns;
	u64	batches[FLEXSC_BATCH_BUCKETS];	/* by log2 of the size */
};

DECLARE_PER_CPU(struct flexsc_stats, flexsc_stats);
#define flexsc_count(counter, n)	this_cpu_add(flexsc_stats.counter, n)

#endif
