/* SPDX-License-Identifier: MIT */
/*
 * A set-associative array with least-recently-used replacement. Each set is in order of use, the
 * latest first. An entry is its key, a valid bit and the mode that last used it.
 */
#ifndef CACHESIM_SETS_H
#define CACHESIM_SETS_H

#include <stdbool.h>
#include <stdint.h>

#define MODE_BIT 1UL
#define VALID_BIT 2UL
#define KEY_SHIFT 2

struct cache {
    uint64_t *entries;
    uint32_t sets, ways;
};

/* A mask is far quicker than a division, and serves for most arrays. */
static inline uint32_t index_among(uint32_t sets, uint32_t key)
{
    return sets & (sets - 1) ? key % sets : key & (sets - 1);
}

static inline uint64_t entry_of(uint64_t key)
{
    return key << KEY_SHIFT | VALID_BIT;
}

static inline uint64_t *set_of(const struct cache *cache, uint64_t key)
{
    return cache->entries + (uint64_t)index_among(cache->sets, key) * cache->ways;
}

/* Returns true on a hit. Otherwise `victim` is the entry that made room, or 0. */
static inline bool use(const struct cache *cache, uint64_t key, unsigned mode, uint64_t *victim)
{
    uint64_t *set = set_of(cache, key), wanted = entry_of(key), moving = wanted | mode;

    for (uint32_t way = 0; way < cache->ways; way++) {
        uint64_t found = set[way];

        set[way] = moving;
        if ((found & ~MODE_BIT) == wanted)
            return true;
        moving = found;
    }
    *victim = moving;
    return false;
}

#endif
