// SPDX-License-Identifier: MIT
#include "predictor.h"

#include <stdbool.h>

#include "../layout.h"

#define LOW(value, bits) ((value) & ((1U << (bits)) - 1))

/* Addresses are physical, so only the offsets in their pages can be compared. */
static bool follows(uint64_t end, uint64_t next)
{
    return (end - next) % PAGE_SIZE == 0;
}

static bool says_yes(const uint8_t *counter)
{
    return *counter > 1;
}

static void train(uint8_t *counter, bool up)
{
    *counter += up ? *counter < 3 : -(*counter > 0);
}

static bool guess_direction(struct predictor *predictor, uint64_t address, bool taken)
{
    uint16_t *history = &predictor->histories[LOW(address, LOCAL_BITS)];
    uint32_t recent = LOW(predictor->history, GLOBAL_BITS);
    uint8_t *local = &predictor->local[LOW(*history, LOCAL_BITS)];
    uint8_t *global = &predictor->global[recent], *choice = &predictor->prefers_global[recent];
    bool guess = says_yes(says_yes(choice) ? global : local);

    if (says_yes(local) != says_yes(global))
        train(choice, says_yes(global) == taken);
    train(local, taken);
    train(global, taken);
    *history = *history << 1 | taken;
    return guess;
}

static struct target *target_of(struct predictor *predictor, const struct op *branch)
{
    return &predictor->targets[branch->address % TARGETS];
}

/* Returns whether the entry was right already. */
static bool learn(struct target *target, const struct op *branch, uint32_t next)
{
    bool known = target->branch == (uint32_t)branch->address && target->address == next;

    *target = (struct target){branch->address, next};
    return known;
}

static enum guess conditional(struct predictor *predictor, const struct op *branch, uint64_t next,
                              bool taken)
{
    struct target *target = target_of(predictor, branch);
    /* Fetch cannot follow a branch whose target it lacks. */
    bool guess = guess_direction(predictor, branch->address, taken) &&
                 target->branch == (uint32_t)branch->address;

    if (guess)
        predictor->astray = target->address;
    if (taken)
        learn(target, branch, next);
    if (guess != taken)
        return WRONG;
    return taken ? RIGHT_TAKEN : RIGHT_NOT_TAKEN;
}

/* The same branch has an entry for each way of getting there. */
static enum guess indirect(struct predictor *predictor, const struct op *branch, uint64_t next)
{
    uint32_t *path = predictor->path, context = path[0] >> 2 ^ path[1] >> 4 ^ path[2] >> 6;
    struct target *set =
        predictor->indirect[(branch->address >> 2 ^ predictor->history ^ context) % INDIRECT_SETS];
    unsigned way = set[0].branch == (uint32_t)branch->address   ? 0
                   : set[1].branch == (uint32_t)branch->address ? 1
                                                                : predictor->replaced++ % 2;

    if (set[way].branch == (uint32_t)branch->address)
        predictor->astray = set[way].address;
    path[2] = path[1];
    path[1] = path[0];
    path[0] = next;
    return learn(&set[way], branch, next) ? RIGHT_TAKEN : WRONG;
}

enum guess predictor_resolve(struct predictor *predictor, const struct op *branch, uint64_t next)
{
    uint64_t end = branch->address + branch->length;
    bool decides = branch->kind == CONDITIONAL || branch->kind == REPEATED;
    bool taken = !decides || !follows(end, next);
    enum guess guess;

    predictor->astray = end;
    /* Every branch has its place in the global table. */
    if (!decides)
        train(&predictor->global[LOW(predictor->history, GLOBAL_BITS)], true);
    if (decides) {
        guess = conditional(predictor, branch, next, taken);
    } else if (branch->kind == RETURN) {
        guess =
            follows(predictor->returns[predictor->depth-- % RETURNS], next) ? RIGHT_TAKEN : WRONG;
    } else if (branch->kind == JUMP || branch->kind == CALL) {
        guess =
            learn(target_of(predictor, branch), branch, next) ? RIGHT_TAKEN : RIGHT_ONCE_DECODED;
    } else {
        guess = indirect(predictor, branch, next);
    }
    if (branch->kind == CALL || branch->kind == INDIRECT_CALL)
        predictor->returns[++predictor->depth % RETURNS] = end;
    predictor->history = predictor->history << 1 | taken;
    return guess;
}
