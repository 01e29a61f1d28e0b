/* SPDX-License-Identifier: MIT */
/*
 * An out-of-order core, as times: when each instruction is fetched, dispatched, done and retired.
 * It is given only the instructions that retire, in order, and knows nothing of QEMU.
 */
#ifndef TIMING_CORE_H
#define TIMING_CORE_H

#include "front.h"

/* flexlab/backends/cyclesim has the same layout. */
struct counts {
    struct tally tally, prefetches;
    uint64_t busy; /* slots */
    uint64_t micro_ops, branch_misses, traps, tls_traps;
};

struct stored {
    uint64_t word, time;
};

enum {
    STORED_WORDS = 256
};

struct core {
    uint64_t retired; /* the core's clock */
    uint64_t dispatched, stores_done;
    /* The current instruction, when its addresses are known, and when it has all its operands. */
    struct op op;
    uint64_t addressed, ready;
    struct stored *storing;
    /* For a fast string: the bytes left in the last step, and whether this element is in it. */
    uint32_t step_left;
    bool is_within_step;

    struct processor processor;
    uint64_t registers[NR_REGISTERS];
    uint64_t stalls[NR_KINDS];
    struct counts counts; /* the caller takes them, and clears them */

    uint64_t micro_ops, window_mask, window[MAX_WINDOW];
    uint64_t oldest_store, store_queue[MAX_QUEUE];
    struct stored stored[STORED_WORDS];
    struct memory memory;
    struct front front;
};

struct core *core_create(struct model *caches, uint32_t number, const struct processor *processor);

/* For each instruction: begin it, give its accesses, and end it once its successor is known. */
void core_begin(struct core *core, const struct op *op);
void core_access(struct core *core, uint64_t address, uint64_t frame, unsigned size, bool store);
void core_access_device(struct core *core, unsigned cycles, bool store);
void core_end(struct core *core, uint64_t next);
/* Models a prefetch instruction whose address was known at `time`. It may have ended since. */
void core_prefetch(struct core *core, uint64_t address, uint64_t frame, uint64_t time);

/* Moves the core's clock on, without counting the time as busy. */
void core_skip_to(struct core *core, uint64_t time);

#endif
