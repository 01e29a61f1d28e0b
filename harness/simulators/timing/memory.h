/* SPDX-License-Identifier: MIT */
/* One core's way to memory: when each line arrives, given cachesim's caches and the prefetchers. */
#ifndef TIMING_MEMORY_H
#define TIMING_MEMORY_H

#include "costs.h"
#include "processor.h"

/* A line that was lately asked for, and may not be there yet. */
struct arrival {
    uint64_t line, time;
    bool prefetched; /* it was prefetched, and is not yet used */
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
    struct tally *prefetches; /* counts the prefetchers' misses, apart from the program's */
    const struct processor *processor;
    unsigned oldest_miss;
    uint64_t misses[MAX_QUEUE]; /* when each of the latest L1d misses ends */
    struct arrival arrivals[L2 + 1][ARRIVALS];
    struct stride strides[MAX_QUEUE];
};

/* Each takes the time of the request, and returns that of the answer. */
uint64_t memory_fetch(struct memory *memory, uint64_t address, uint64_t time);
uint64_t memory_translate(struct memory *memory, uint64_t address, uint64_t frame, uint64_t time);
uint64_t memory_access(struct memory *memory, uint64_t instruction, uint64_t address, bool store,
                       uint64_t time);
/* Starts a software prefetch, which nothing waits for. */
void memory_prefetch(struct memory *memory, uint64_t address, uint64_t time);

#endif
