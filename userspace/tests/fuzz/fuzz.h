/* SPDX-License-Identifier: MIT */
#ifndef FUZZ_H
#define FUZZ_H

#include "../support/posted.h"

/* Shared between the rounds and their supervisor. */
extern struct totals {
    long actions, registrations;
} * totals;

void play_round(uint64_t seed);
void play_arena_round(uint64_t seed);
void play_loan_round(uint64_t seed);

/* A linear congruential generator, with Knuth's constants. The high bits are the good ones. */
static inline uint32_t below(uint64_t *state, uint64_t limit)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*state >> 32) % limit);
}

#endif
