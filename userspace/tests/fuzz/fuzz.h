/* SPDX-License-Identifier: MIT */
#ifndef FUZZ_H
#define FUZZ_H

#include "../support/posted.h"

/* Shared between the rounds and their supervisor. */
extern struct totals {
    long actions, registrations;
    /* The kernel's count of offers also has the empty ones, and those that were only claimed. */
    long offers, offered_loans;
} * totals;

void play_round(uint64_t seed);
void play_loan_round(uint64_t seed);
void play_offer_round(uint64_t seed);

#endif
