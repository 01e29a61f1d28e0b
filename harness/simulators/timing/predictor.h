/* SPDX-License-Identifier: MIT */
/* Branch prediction: directions, the branch target buffer, indirect targets and returns. */
#ifndef TIMING_PREDICTOR_H
#define TIMING_PREDICTOR_H

#include "directions.h"
#include "op.h"

struct target {
    uint32_t branch, address;
};

struct predictor {
    const struct processor *processor;
    uint32_t target_sets, depth, replaced;
    uint32_t path[3];    /* where the last indirect branches went */
    uint32_t wrong_path; /* where wrong-path fetch starts after a misprediction */
    uint32_t returns[MAX_QUEUE];
    struct directions directions;
    struct target targets[MAX_ENTRIES], indirect[MAX_ENTRIES / 2][2];
};

enum guess {
    RIGHT_NOT_TAKEN,
    RIGHT_TAKEN,
    RIGHT_ONCE_DECODED,
    WRONG
};

/* Sets up a predictor, which must be all zeros. */
void predictor_init(struct predictor *predictor, const struct processor *processor);
/* Guesses where `branch` goes, and learns that it went to `next`. */
enum guess predictor_resolve(struct predictor *predictor, const struct op *branch, uint64_t next);

#endif
