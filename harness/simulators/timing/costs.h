/* SPDX-License-Identifier: MIT */
/*
 * Every constant of the timing model that the machine file does not give. Each has one source:
 *
 *   config   the same parameter in gem5-configs/, which takes it from Nehalem
 *   gem5     gem5's own default, or what its microcode does
 *   micro    set so that a microbenchmark takes as long as on gem5
 *   fitted   set by the baseline servers that docs/cyclesim.md marks as fitted
 *
 * None was set by a run of FlexSC.
 */
#ifndef TIMING_COSTS_H
#define TIMING_COSTS_H

/* Time is in slots. A cycle has one for each micro-operation that the core can take in. */
#define WIDTH 4 /* config */
#define CYCLES(count) ((uint64_t)(count)*WIDTH)

/* Queues */
#define WINDOW 128     /* config: micro-operations between dispatch and retirement */
#define STORE_QUEUE 32 /* config */
#define L1_MISSES 10   /* config: those that can be outstanding */
#define FETCH_LEAD 40  /* config: micro-operations that the front end can hold */

/* Prediction */
#define LOCAL_BITS 11     /* gem5: of a branch's own history, and of the table of those */
#define GLOBAL_BITS 13    /* gem5 */
#define TARGETS 4096      /* gem5: direct-mapped */
#define INDIRECT_SETS 256 /* gem5: of two ways */
#define RETURNS 16        /* gem5 */
#define STRAY_LINES 3     /* fitted: the most that fetch reads down a wrong path */
#define STRAY_LINE 6      /* fitted: cycles for each of them */

/* Prefetching */
#define L2_PREFETCH_LINES 2 /* config */
#define STRIDE_ENTRIES 64   /* gem5 */

/* The pipeline, in cycles */
#define LINE_FETCH 1  /* gem5: fetch stalls while it reads a line, even one that hits */
#define MISPREDICT 14 /* config: from a branch's result to the dispatch of its true successor */
#define REDECODE 5    /* config: the decoder corrects a direct branch that has no known target */
#define RETIRE 4      /* config: from dispatch to retirement, beside the wait for operands */
#define STORE 3       /* gem5: stores reach L1d one at a time, to keep x86's order */
#define FORWARD 2     /* gem5: from a store's data to a load of it */
#define PAGE_WALK 20  /* micro: getppid with page-table isolation */

/* Instructions that stop the pipeline, in cycles beyond the wait for it to empty */
#define DRAIN 6          /* fitted: cli, sti, popf, rdtsc and the like */
#define LOCKED 10        /* fitted: after the stores before it have finished */
#define SYSTEM 40        /* micro: a write to a control, segment or model-specific register */
#define INTERRUPT 400    /* fitted: delivery and iret together */
#define DEVICE 250       /* config: over the buses and the bridge to a card, and back */
#define APIC 60          /* config: as far as the memory bus */
#define IPI_DELIVERY 150 /* config: the bridge between interrupt controllers */

/*
 * A trap's round trip, as osdi10-modeswitch measures it, is a parameter. Linux's entry and exit
 * code takes this much of it (micro). The rest is in syscall, sysret and the two swapgs, in these
 * sixteenths (micro).
 */
#define TRAP_CODE 160
#define SYSCALL_SHARE 6
#define SYSRET_SHARE 6
#define SWAPGS_SHARE 2

#endif
