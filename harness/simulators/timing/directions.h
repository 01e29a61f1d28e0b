/* SPDX-License-Identifier: MIT */
/*
 * Two ways to guess whether a branch is taken. gem5 has a tournament of local and global history.
 * Real processors have tagged tables that are indexed by the path, as in Seznec's TAGE.
 */
#ifndef TIMING_DIRECTIONS_H
#define TIMING_DIRECTIONS_H

#include "costs.h"
#include "processor.h"

struct tournament {
    uint32_t history; /* the last directions, a bit each */
    uint32_t mask;
    uint16_t histories[MAX_ENTRIES / LOCAL_SHARE];
    uint8_t local[MAX_ENTRIES / LOCAL_SHARE], global[MAX_ENTRIES], prefers_global[MAX_ENTRIES];
};

struct tagged {
    uint16_t tag;
    uint8_t counter, useful;
};

struct tage {
    unsigned __int128 path; /* the last taken branches, which each shift it by two bits */
    unsigned __int128 path_masks[MAX_TABLES];
    uint32_t tables, mask;
    uint8_t base[2 * MAX_ENTRIES];
    struct tagged tagged[MAX_TABLES * MAX_ENTRIES];
};

struct directions {
    struct tournament tournament;
    struct tage tage;
};

void directions_init(struct directions *directions, const struct processor *processor);

/* Each returns its prediction, and then trains on `taken`. */
bool tournament_resolve(struct tournament *tournament, uint64_t address, bool taken);
bool tage_resolve(struct tage *tage, uint64_t address, bool taken);

/* These add a branch to the history, after any prediction. TAGE gets only taken branches. */
void tournament_follow(struct tournament *tournament, bool conditional, bool taken);
void tage_follow(struct tage *tage, uint64_t address, uint64_t target);

/* Hashes a branch with the part of the path that a table sees. The upper bits are best mixed. */
uint64_t tage_hash(const struct tage *tage, unsigned table, uint64_t address);

#endif
