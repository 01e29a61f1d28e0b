/* SPDX-License-Identifier: MIT */
/* A core's front end: when each instruction's micro-operations are ready to be dispatched. */
#ifndef TIMING_FRONT_H
#define TIMING_FRONT_H

#include "../sets.h"
#include "memory.h"
#include "predictor.h"

struct front {
    uint64_t fetched;
    uint64_t line; /* the cache line that the decoders have */
    /* The time to rename a micro-operation, to decode one, and to drain a full front end. */
    uint32_t slot, decode_slot, lead;
    struct memory *memory;

    /* A block is a run of instructions in one line. The cache of micro-operations holds blocks. */
    uint64_t block_line;
    int block_room;
    bool is_cached;
    struct cache blocks;

    /* When the predictor reached this block, and when the decoders reached each recent block. */
    uint64_t predicted, reached[MAX_QUEUE];
    uint32_t oldest_reached;

    struct predictor predictor;
    uint64_t block_entries[MAX_ENTRIES / BLOCK_OPS];
};

/* Sets up a front end, which must be all zeros. */
void front_init(struct front *front, const struct processor *processor, struct memory *memory);
void front_fetch(struct front *front, const struct op *op);
/* Resolves a branch whose result is known at `done`. Returns whether it was mispredicted. */
bool front_branch(struct front *front, const struct op *branch, uint64_t next, uint64_t done);
/* Nothing more is fetched or predicted before `time`. */
void front_restart(struct front *front, uint64_t time);

/* Advances the front end by the time that it takes to deliver `micro_ops`. */
static inline void front_deliver(struct front *front, unsigned micro_ops)
{
    front->fetched += (uint64_t)micro_ops * (front->is_cached ? front->slot : front->decode_slot);
}

#endif
