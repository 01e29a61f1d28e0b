/* SPDX-License-Identifier: MIT */
/* A tournament of local and global history, with buffers of targets and of return addresses. */
#ifndef TIMING_PREDICTOR_H
#define TIMING_PREDICTOR_H

#include "costs.h"
#include "op.h"

struct target {
    uint32_t branch, address;
};

/* All zeros is a predictor that has seen nothing. */
struct predictor {
    uint16_t histories[1 << LOCAL_BITS];
    uint8_t local[1 << LOCAL_BITS], global[1 << GLOBAL_BITS], prefers_global[1 << GLOBAL_BITS];
    struct target targets[TARGETS], indirect[INDIRECT_SETS][2];
    uint32_t returns[RETURNS];
    uint32_t history, depth, replaced;
    uint32_t path[3]; /* where the last indirect branches went */
    uint32_t astray;  /* where fetch went, after a guess that was not right at once */
};

enum guess {
    RIGHT_NOT_TAKEN,
    RIGHT_TAKEN,
    RIGHT_ONCE_DECODED,
    WRONG
};

/* Guesses where `branch` goes, and learns that it went to `next`. */
enum guess predictor_resolve(struct predictor *predictor, const struct op *branch, uint64_t next);

#endif
