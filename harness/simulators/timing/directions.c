// SPDX-License-Identifier: MIT
#include "directions.h"

#include <math.h>
#include <sys/param.h>

#define MIXER 0x9e3779b97f4a7c15UL

enum {
    PLAIN_TOP = 3,
    TAGGED_TOP = 7,
    PATH_BITS = 128,
};

/* The tables' histories grow geometrically. */
void directions_init(struct directions *directions, const struct processor *processor)
{
    struct tage *tage = &directions->tage;
    double longest = processor->predictor.history, shortest = MIN(SHORTEST_HISTORY, longest);

    directions->tournament.mask = tage->mask = processor->predictor.entries - 1;
    tage->tables = processor->predictor.tables;
    for (uint32_t table = 0; table < tage->tables; table++) {
        double place = tage->tables > 1 ? (double)table / (tage->tables - 1) : 1;
        long branches = lround(shortest * pow(longest / shortest, place));

        tage->path_masks[table] = ~(unsigned __int128)0 >> (PATH_BITS - 2 * branches);
    }
}

static bool says_yes(uint8_t counter, uint8_t top)
{
    return counter > top / 2;
}

static void train(uint8_t *counter, uint8_t top, bool up)
{
    *counter += up ? *counter < top : -(*counter > 0);
}

bool tournament_resolve(struct tournament *tournament, uint64_t address, bool taken)
{
    uint32_t local_mask = tournament->mask / LOCAL_SHARE;
    uint32_t recent = tournament->history & tournament->mask;
    uint16_t *history = &tournament->histories[address & local_mask];
    uint8_t *local = &tournament->local[*history & local_mask];
    uint8_t *global = &tournament->global[recent], *choice = &tournament->prefers_global[recent];
    bool by_local = says_yes(*local, PLAIN_TOP), by_global = says_yes(*global, PLAIN_TOP);
    bool guess = says_yes(*choice, PLAIN_TOP) ? by_global : by_local;

    if (by_local != by_global)
        train(choice, PLAIN_TOP, by_global == taken);
    train(local, PLAIN_TOP, taken);
    train(global, PLAIN_TOP, taken);
    *history = *history << 1 | taken;
    return guess;
}

/* As in gem5, unconditional branches train the global table and enter the history too. */
void tournament_follow(struct tournament *tournament, bool conditional, bool taken)
{
    if (!conditional)
        train(&tournament->global[tournament->history & tournament->mask], PLAIN_TOP, true);
    tournament->history = tournament->history << 1 | taken;
}

uint64_t tage_hash(const struct tage *tage, unsigned table, uint64_t address)
{
    unsigned __int128 path = tage->path & tage->path_masks[table];
    uint64_t folded = ((uint64_t)(path >> 64) * MIXER ^ (uint64_t)path) * MIXER;

    return ((folded ^ folded >> 32) + address) * MIXER;
}

/*
 * After a misprediction, takes an entry that is not useful in a table with a longer history. If all
 * are useful, they age instead.
 */
static void allocate(struct tagged *const *entries, const uint16_t *tags, uint32_t count,
                     bool taken)
{
    for (uint32_t i = 0; i < count; i++) {
        if (!entries[i]->useful) {
            *entries[i] = (struct tagged){tags[i], TAGGED_TOP / 2 + taken, 0};
            return;
        }
    }
    for (uint32_t i = 0; i < count; i++)
        entries[i]->useful--;
}

/* The table with the longest history that knows the branch decides. */
bool tage_resolve(struct tage *tage, uint64_t address, bool taken)
{
    uint8_t *base = &tage->base[(address * MIXER >> 40) & (2 * tage->mask + 1)];
    bool guess = says_yes(*base, PLAIN_TOP), shorter_guess = guess;
    struct tagged *entries[MAX_TABLES], *decider = NULL;
    uint16_t tags[MAX_TABLES];
    uint32_t longer = 0;

    for (uint32_t table = 0; table < tage->tables; table++) {
        uint64_t hash = tage_hash(tage, table, address);

        entries[table] = &tage->tagged[table * (tage->mask + 1) + (hash >> 48 & tage->mask)];
        tags[table] = (hash >> 36 & 0xfff) + 1;
        if (entries[table]->tag == tags[table]) {
            decider = entries[table];
            longer = table + 1;
            shorter_guess = guess;
            guess = says_yes(decider->counter, TAGGED_TOP);
        }
    }
    if (decider && guess != shorter_guess)
        train(&decider->useful, PLAIN_TOP, guess == taken);
    if (decider)
        train(&decider->counter, TAGGED_TOP, taken);
    /* The base table is trained too, or a branch that loses its tagged entry would start cold. */
    if (!decider || !decider->useful)
        train(base, PLAIN_TOP, taken);
    if (guess != taken)
        allocate(entries + longer, tags + longer, tage->tables - longer, taken);
    return guess;
}

void tage_follow(struct tage *tage, uint64_t address, uint64_t target)
{
    tage->path = tage->path << 2 ^ ((address << 16 ^ target) * MIXER >> 60);
}
