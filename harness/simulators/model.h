/* SPDX-License-Identifier: MIT */
/* Caches and TLBs with least-recently-used replacement. It knows nothing of QEMU. */
#ifndef CACHESIM_MODEL_H
#define CACHESIM_MODEL_H

#include <stdbool.h>
#include <stdint.h>

/* flexlab/model has these lists, and the layout of struct tally, in the same order. */
enum array {
    L1I,
    L1D,
    L2,
    L3,
    ITLB,
    DTLB,
    TLB, /* the second level; large pages' misses count here too, so these are the page walks */
    NR_COUNTED,
    LARGE_ITLB = NR_COUNTED,
    LARGE_DTLB,
    NR_ARRAYS,
    MEMORY = L3 + 1 /* as the source of a line */
};

enum mode {
    USER,
    KERNEL,
    NR_MODES
};

/* What one core did in one mode. */
struct tally {
    uint64_t instructions;
    uint64_t interrupts;
    uint64_t invalidations; /* of other cores' lines, by this core's stores */
    struct {
        uint64_t misses;
        uint64_t evicted[NR_MODES]; /* by the mode that last used the victim */
    } of[NR_COUNTED];
};

struct shape {
    uint32_t sets, ways;
};

struct geometry {
    uint32_t cores;
    uint32_t line_bits;
    struct shape shapes[NR_ARRAYS];
};

/* Who makes an access, and where it is counted. */
struct actor {
    uint32_t core;
    enum mode mode;
    struct tally *tally;
};

struct page {
    uint64_t address; /* virtual */
    uint64_t frame;   /* physical address */
    bool large;
};

struct model;

/* Returns NULL if the geometry is not valid. */
struct model *model_create(const struct geometry *geometry);
void model_clear(struct model *model);

/*
 * Each takes a physical address, touches the one line that holds it, and returns where the line
 * was found. A store that takes a line from another core finds it in L3.
 */
enum array model_fetch(struct model *model, const struct actor *actor, uint64_t address);
enum array model_access(struct model *model, const struct actor *actor, uint64_t address,
                        bool store);
enum array model_fill_l2(struct model *model, const struct actor *actor, uint64_t address);
/* Removes a line from every cache, as when a device writes it. */
void model_evict(struct model *model, uint64_t address);

/* Where a translation came from. */
enum translation {
    FIRST_LEVEL,
    SECOND_LEVEL,
    PAGE_WALK
};

enum translation model_translate(struct model *model, const struct actor *actor,
                                 const struct page *page, bool fetch);
/* Entries for the upper half of the address space are global, and go only if `global` is set. */
void model_flush_tlbs(struct model *model, uint32_t core, bool global);

#endif
