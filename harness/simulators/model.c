// SPDX-License-Identifier: MIT
/* L3 includes every private cache. L2 neither includes nor excludes L1. */
#include "model.h"

#include <stdlib.h>
#include <string.h>

#include "sets.h"

/* A TLB's key: the page number, then enough of the frame to notice a remapping, then flags. */
#define PAGE_BITS 12
#define LARGE_PAGE_BITS 21
#define NUMBER_BITS 36
#define FRAME_BITS 24
#define GLOBAL_KEY (1UL << (NUMBER_BITS + FRAME_BITS))
#define FETCH_KEY (GLOBAL_KEY << 1)

struct model {
    struct geometry geometry;
    struct cache caches[][NR_ARRAYS]; /* by core; all cores share one L3 */
};

/* Removes a key from a cache. Returns its entry, or 0 if it was not there. */
static uint64_t drop(const struct cache *cache, uint64_t key)
{
    uint64_t *set = set_of(cache, key);

    for (uint32_t way = 0; way < cache->ways; way++) {
        uint64_t found = set[way];

        if ((found & ~MODE_BIT) == entry_of(key)) {
            memmove(set + way, set + way + 1, (cache->ways - way - 1) * sizeof(*set));
            set[cache->ways - 1] = 0;
            return found;
        }
    }
    return 0;
}

static inline void count_eviction(const struct actor *actor, enum array level, uint64_t victim)
{
    if (victim)
        actor->tally->of[level].evicted[victim & MODE_BIT]++;
}

static inline bool look_up(struct model *model, const struct actor *actor, enum array array,
                           enum array level, uint64_t key, uint64_t *victim)
{
    if (use(&model->caches[actor->core][array], key, actor->mode, victim))
        return true;
    actor->tally->of[level].misses++;
    count_eviction(actor, level, *victim);
    return false;
}

enum array model_fill_l2(struct model *model, const struct actor *actor, uint64_t address)
{
    uint64_t line = address >> model->geometry.line_bits, victim = 0;

    if (look_up(model, actor, L2, L2, line, &victim))
        return L2;
    if (look_up(model, actor, L3, L3, line, &victim))
        return L3;
    for (uint32_t core = 0; victim && core < model->geometry.cores; core++)
        for (enum array array = L1I; array <= L2; array++)
            count_eviction(actor, array, drop(&model->caches[core][array], victim >> KEY_SHIFT));
    return MEMORY;
}

enum array model_fetch(struct model *model, const struct actor *actor, uint64_t address)
{
    uint64_t line = address >> model->geometry.line_bits, victim;

    if (look_up(model, actor, L1I, L1I, line, &victim))
        return L1I;
    return model_fill_l2(model, actor, address);
}

static bool drop_private(const struct cache *caches, uint64_t line)
{
    return drop(&caches[L1I], line) | drop(&caches[L1D], line) | drop(&caches[L2], line);
}

enum array model_access(struct model *model, const struct actor *actor, uint64_t address,
                        bool store)
{
    uint64_t line = address >> model->geometry.line_bits, victim;
    enum array source = L1D;

    if (!look_up(model, actor, L1D, L1D, line, &victim))
        source = model_fill_l2(model, actor, address);
    if (!store)
        return source;

    for (uint32_t core = 0; core < model->geometry.cores; core++) {
        if (core != actor->core && drop_private(model->caches[core], line)) {
            actor->tally->invalidations++;
            source = L3;
        }
    }
    return source;
}

void model_evict(struct model *model, uint64_t address)
{
    uint64_t line = address >> model->geometry.line_bits;

    if (drop(&model->caches[0][L3], line))
        for (uint32_t core = 0; core < model->geometry.cores; core++)
            drop_private(model->caches[core], line);
}

static inline uint64_t low_bits(uint64_t value, unsigned count)
{
    return value & ((1UL << count) - 1);
}

enum translation model_translate(struct model *model, const struct actor *actor,
                                 const struct page *page, bool fetch)
{
    unsigned bits = page->large ? LARGE_PAGE_BITS : PAGE_BITS;
    uint64_t key = low_bits(page->address >> bits, NUMBER_BITS) |
                   low_bits(page->frame >> bits, FRAME_BITS) << NUMBER_BITS |
                   ((int64_t)page->address < 0 ? GLOBAL_KEY : 0) | (fetch ? FETCH_KEY : 0);
    enum array level = fetch ? ITLB : DTLB;
    enum array array = !page->large ? level : fetch ? LARGE_ITLB : LARGE_DTLB;
    uint64_t victim;

    if (look_up(model, actor, array, level, key, &victim))
        return FIRST_LEVEL;
    if (!page->large)
        return look_up(model, actor, TLB, TLB, key, &victim) ? SECOND_LEVEL : PAGE_WALK;
    actor->tally->of[TLB].misses++;
    return PAGE_WALK;
}

static void flush(const struct cache *cache, uint64_t keep)
{
    for (uint64_t index = 0; index < cache->sets; index++) {
        uint64_t *set = set_of(cache, index);
        uint32_t kept = 0;

        for (uint32_t way = 0; way < cache->ways; way++) {
            uint64_t entry = set[way];

            set[way] = 0;
            if (entry & keep)
                set[kept++] = entry;
        }
    }
}

void model_flush_tlbs(struct model *model, uint32_t core, bool global)
{
    for (enum array array = ITLB; array < NR_ARRAYS; array++)
        flush(&model->caches[core][array], global ? 0 : GLOBAL_KEY << KEY_SHIFT);
}

void model_clear(struct model *model)
{
    for (uint32_t core = 0; core < model->geometry.cores; core++)
        for (enum array array = 0; array < NR_ARRAYS; array++)
            flush(&model->caches[core][array], 0);
}

/* One allocation holds it all, so free() is all that a model needs. */
struct model *model_create(const struct geometry *geometry)
{
    size_t total = 0;

    for (enum array array = 0; array < NR_ARRAYS; array++) {
        struct shape shape = geometry->shapes[array];

        if (!shape.sets || !shape.ways)
            return NULL;
        total += (size_t)shape.sets * shape.ways * (array == L3 ? 1 : geometry->cores);
    }

    struct model *model = calloc(1, sizeof(*model) + geometry->cores * sizeof(*model->caches) +
                                        total * sizeof(uint64_t));

    if (!model)
        return NULL;
    model->geometry = *geometry;

    uint64_t *next = (uint64_t *)(model->caches + geometry->cores);

    for (uint32_t core = 0; core < geometry->cores; core++) {
        for (enum array array = 0; array < NR_ARRAYS; array++) {
            struct shape shape = geometry->shapes[array];

            if (array == L3 && core) {
                model->caches[core][L3] = model->caches[0][L3];
                continue;
            }
            model->caches[core][array] = (struct cache){next, shape.sets, shape.ways};
            next += (size_t)shape.sets * shape.ways;
        }
    }
    return model;
}
