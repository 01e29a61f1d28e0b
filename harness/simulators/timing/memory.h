/* SPDX-License-Identifier: MIT */
/* One core's way to memory: when each line arrives, given cachesim's caches and the prefetchers. */
#ifndef TIMING_MEMORY_H
#define TIMING_MEMORY_H

#include "../model.h"
#include "costs.h"

/* From the machine file. flexlab/backends/cyclesim has them in the same order. */
struct speeds {
    uint32_t latency[MEMORY + 1]; /* in cycles, from a load to its use */
    uint32_t trap;
    uint32_t prefetch;
};

/* A line that was lately asked for, and may not be there yet. */
struct arrival {
    uint64_t line, time;
    bool prefetched; /* and not yet used */
};

struct stride {
    uint64_t instruction, address;
    int64_t step;
    unsigned repeats;
};

enum {
    ARRIVALS = 1024
};

struct memory {
    struct model *caches;
    struct actor actor;
    struct tally *prefetches; /* whose misses are not the program's */
    struct speeds speeds;
    unsigned line_bits;
    struct arrival arrivals[L2 + 1][ARRIVALS];
    struct stride strides[STRIDE_ENTRIES];
    uint64_t misses[L1_MISSES]; /* when each of the last ones ends */
    unsigned oldest_miss;
};

/* Each takes the time of the request, and returns that of the answer. */
uint64_t memory_fetch(struct memory *memory, uint64_t address, uint64_t time);
uint64_t memory_translate(struct memory *memory, uint64_t address, uint64_t frame, uint64_t time);
uint64_t memory_access(struct memory *memory, uint64_t instruction, uint64_t address, bool store,
                       uint64_t time);

#endif
