// SPDX-License-Identifier: MIT
#include "predictor.h"

#include "../layout.h"
#include "../sets.h"

void predictor_init(struct predictor *predictor, const struct processor *processor)
{
    predictor->processor = processor;
    predictor->target_sets = processor->predictor.targets / processor->predictor.target_ways;
    directions_init(&predictor->directions, processor);
}

/* Addresses are physical, so only the offsets in their pages can be compared. */
static bool follows(uint64_t end, uint64_t next)
{
    return (end - next) % PAGE_SIZE == 0;
}

static bool is_for(const struct target *target, const struct op *branch)
{
    return target->branch == (uint32_t)branch->address;
}

/*
 * Returns the branch's entry, which becomes the first of its set. If there is none, and the branch
 * was taken, the least recently used one comes first instead, for the caller to replace.
 */
static struct target *target_of(struct predictor *predictor, const struct op *branch, bool taken)
{
    uint32_t ways = predictor->processor->predictor.target_ways, way = 0;
    struct target *set =
        &predictor->targets[(size_t)index_among(predictor->target_sets, branch->address) * ways];

    while (way + 1 < ways && !is_for(&set[way], branch))
        way++;
    if (taken || is_for(&set[way], branch)) {
        struct target found = set[way];

        for (; way; way--)
            set[way] = set[way - 1];
        *set = found;
    }
    return set;
}

/* Records a branch's target in an entry. Returns whether the entry was right already. */
static bool learn(struct target *target, const struct op *branch, uint32_t next)
{
    bool known = is_for(target, branch) && target->address == next;

    *target = (struct target){branch->address, next};
    return known;
}

static enum guess conditional(struct predictor *predictor, const struct op *branch, uint64_t next,
                              bool taken)
{
    struct directions *directions = &predictor->directions;
    struct target *target = target_of(predictor, branch, taken);
    bool known = is_for(target, branch), guess = false;

    /* A real front end does not see a branch until it has been taken once. */
    if (!predictor->processor->predictor.is_tage)
        guess = tournament_resolve(&directions->tournament, branch->address, taken);
    else if (known || taken)
        guess = tage_resolve(&directions->tage, branch->address, taken);
    /* Fetch cannot follow a branch whose target it lacks. */
    guess &= known;

    if (guess)
        predictor->wrong_path = target->address;
    if (taken)
        learn(target, branch, next);
    if (guess != taken)
        return WRONG;
    return taken ? RIGHT_TAKEN : RIGHT_NOT_TAKEN;
}

/* An indirect branch has an entry for each path to it. Returns that, or one to replace. */
static struct target *in_context(struct predictor *predictor, const struct op *branch,
                                 uint32_t context)
{
    struct target *set =
        predictor->indirect[index_among(predictor->processor->predictor.indirect / 2, context)];

    return &set[is_for(&set[0], branch)   ? 0
                : is_for(&set[1], branch) ? 1
                                          : predictor->replaced++ % 2];
}

static bool follow_target(struct predictor *predictor, struct target *target,
                          const struct op *branch, uint64_t next)
{
    if (is_for(target, branch))
        predictor->wrong_path = target->address;
    return learn(target, branch, next);
}

static bool gem5s_indirect(struct predictor *predictor, const struct op *branch, uint64_t next)
{
    uint32_t *path = predictor->path, context = path[0] >> 2 ^ path[1] >> 4 ^ path[2] >> 6;

    context ^= branch->address >> 2 ^ predictor->directions.tournament.history;
    path[2] = path[1];
    path[1] = path[0];
    path[0] = next;
    return follow_target(predictor, in_context(predictor, branch, context), branch, next);
}

/* A branch that always goes to one place needs only the branch target buffer. */
static bool real_indirect(struct predictor *predictor, const struct op *branch, uint64_t next)
{
    const struct tage *tage = &predictor->directions.tage;
    uint32_t context = tage_hash(tage, (tage->tables - 1) / 2, branch->address) >> 40;
    struct target *usual = target_of(predictor, branch, true);
    struct target *special = in_context(predictor, branch, context);
    bool known = is_for(usual, branch), right = follow_target(predictor, usual, branch, next);

    if (is_for(special, branch) || (known && !right))
        return follow_target(predictor, special, branch, next) && known;
    return right;
}

enum guess predictor_resolve(struct predictor *predictor, const struct op *branch, uint64_t next)
{
    uint64_t end = branch->address + branch->length;
    uint32_t deepest = predictor->processor->predictor.returns, *depth = &predictor->depth;
    bool decides = branch->kind == CONDITIONAL || branch->kind == REPEATED;
    bool taken = !decides || !follows(end, next), is_tage = predictor->processor->predictor.is_tage;
    enum guess guess;

    predictor->wrong_path = end;
    if (decides) {
        guess = conditional(predictor, branch, next, taken);
    } else if (branch->kind == RETURN) {
        guess = follows(predictor->returns[*depth], next) ? RIGHT_TAKEN : WRONG;
        *depth = (*depth ?: deepest) - 1;
    } else if (branch->kind == JUMP || branch->kind == CALL) {
        guess = learn(target_of(predictor, branch, true), branch, next) ? RIGHT_TAKEN
                                                                        : RIGHT_ONCE_DECODED;
    } else {
        guess = (is_tage ? real_indirect : gem5s_indirect)(predictor, branch, next) ? RIGHT_TAKEN
                                                                                    : WRONG;
    }
    if (branch->kind == CALL || branch->kind == INDIRECT_CALL) {
        *depth = *depth + 1 == deepest ? 0 : *depth + 1;
        predictor->returns[*depth] = end;
    }
    if (!is_tage)
        tournament_follow(&predictor->directions.tournament, decides, taken);
    else if (taken)
        tage_follow(&predictor->directions.tage, branch->address, next);
    return guess;
}
