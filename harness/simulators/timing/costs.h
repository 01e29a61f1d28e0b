/* SPDX-License-Identifier: MIT */
/*
 * The constants of the timing model that are the same on every machine. Each has one source:
 *
 *   config   the same parameter in gem5-configs/
 *   gem5     gem5's own default
 *   micro    set so that a microbenchmark takes as long as on gem5
 *   fitted   set by the baseline servers that analysis/fitted.toml lists
 *   typical  about what processors with such a part have
 *
 * None was set by a run of FlexSC.
 */
#ifndef TIMING_COSTS_H
#define TIMING_COSTS_H

/* Time is counted in slots. A cycle has enough of them to share out at any core's width. */
#define CYCLE 1024
#define CYCLES(count) ((uint64_t)(count)*CYCLE)

/* The front end */
#define DECODE_STAGES 3    /* config: stages that hold micro-operations, beyond the fetch queue */
#define BLOCK_OPS 8        /* typical: micro-operations in an entry of the micro-op cache */
#define BLOCK_WAYS 8       /* typical: that cache's associativity */
#define WRONG_PATH_LINES 3 /* fitted: the most that fetch reads down a wrong path */
#define WRONG_PATH_LINE 6  /* fitted: cycles for each of them */
#define LOCAL_SHARE 4      /* gem5: a tournament's local tables are this much smaller */
#define SHORTEST_HISTORY 4 /* typical: taken branches, in TAGE's first table */

/* In cycles */
#define RETIRE 4         /* config: from dispatch to retirement, beside the wait for operands */
#define DEVICE 250       /* config: over the buses and the bridge to a NIC, and back */
#define APIC 60          /* config: as far as the memory bus */
#define IPI_DELIVERY 150 /* config: the bridge between interrupt controllers */

/*
 * A trap's cost beyond Linux's entry and exit code is divided among syscall, sysret and the two
 * swapgs, in these sixteenths (micro).
 */
#define SYSCALL_SHARE 6
#define SYSRET_SHARE 6
#define SWAPGS_SHARE 2

#endif
