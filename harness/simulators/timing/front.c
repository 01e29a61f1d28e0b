// SPDX-License-Identifier: MIT
/*
 * A modern core has two defences against misses in L1i. Code that is in its micro-op cache is
 * neither fetched nor decoded. And its predictor runs ahead of the decoders, so a line is requested
 * some blocks before it is needed, unless a misprediction has just restarted fetch.
 */
#include "front.h"

#include <sys/param.h>

#include "../layout.h"

#define NO_LINE UINT64_MAX

void front_init(struct front *front, const struct processor *processor, struct memory *memory)
{
    uint32_t width = processor->core.width, decoders = processor->core.decode_width;

    front->memory = memory;
    front->line = front->block_line = NO_LINE;
    front->slot = (CYCLE + width / 2) / width;
    front->decode_slot = (CYCLE + decoders / 2) / decoders;
    front->lead = (processor->core.fetch_queue + DECODE_STAGES * width) * front->slot;
    front->blocks = (struct cache){
        front->block_entries, processor->core.micro_op_cache / BLOCK_OPS / BLOCK_WAYS, BLOCK_WAYS};
    predictor_init(&front->predictor, processor);
}

static inline uint64_t next_cycle(uint64_t time)
{
    return roundup(time, CYCLE);
}

static void begin_block(struct front *front, uint64_t address, uint64_t line)
{
    uint32_t ahead = front->memory->processor->core.fetch_ahead;
    uint64_t victim;

    if (ahead) {
        uint64_t *oldest = &front->reached[front->oldest_reached];

        front->predicted = MAX(front->predicted + CYCLE, *oldest);
        *oldest = front->fetched;
        front->oldest_reached = front->oldest_reached + 1 == ahead ? 0 : front->oldest_reached + 1;
    }
    /* The blocks of one line share a set. */
    if (front->blocks.sets)
        front->is_cached = use(&front->blocks, line | address % PAGE_SIZE << 48, USER, &victim);
    front->block_line = line;
    front->block_room = BLOCK_OPS;
}

static inline void read_line(struct front *front, uint64_t address)
{
    const struct processor *processor = front->memory->processor;
    uint64_t line = address >> processor->line_bits;

    if (line == front->line)
        return;

    uint64_t needed = next_cycle(front->fetched);
    uint64_t asked = processor->core.fetch_ahead ? MIN(front->predicted, needed) : needed;
    uint64_t arrives = memory_fetch(front->memory, address, asked);

    front->line = line;
    front->fetched = MAX(needed, arrives);
}

void front_fetch(struct front *front, const struct op *op)
{
    uint64_t line = op->address >> front->memory->processor->line_bits;
    uint64_t last_byte = op->address + op->length - 1;

    if (line != front->block_line || front->block_room < op->micro_ops)
        begin_block(front, op->address, line);
    front->block_room -= op->micro_ops;
    if (front->is_cached)
        return;
    read_line(front, op->address);
    /* The frame of a following page is not known. */
    if ((last_byte ^ op->address) < PAGE_SIZE)
        read_line(front, last_byte);
}

void front_restart(struct front *front, uint64_t time)
{
    front->predicted = front->fetched = MAX(front->fetched, time);
}

/* Wrong-path fetch runs on in a straight line until it is redirected, and fills the caches. */
static void fetch_wrong_path(struct front *front, uint64_t until)
{
    uint64_t address = front->predictor.wrong_path, time = front->fetched;

    for (int lines = 0; time < until && lines < WRONG_PATH_LINES; lines++) {
        time = memory_fetch(front->memory, address, time) + CYCLES(WRONG_PATH_LINE);
        address += 1UL << front->memory->processor->line_bits;
    }
}

bool front_branch(struct front *front, const struct op *branch, uint64_t next, uint64_t done)
{
    const struct processor *processor = front->memory->processor;
    uint64_t penalty = CYCLES(processor->costs.mispredict);
    uint64_t redecode = CYCLES(processor->costs.redecode);
    enum guess guess = predictor_resolve(&front->predictor, branch, next);
    /* A string's loop is a branch in microcode, for which nothing is fetched. */
    bool fetches = branch->kind != REPEATED;

    if (guess == WRONG) {
        if (fetches)
            fetch_wrong_path(front, done + penalty / 2);
        front_restart(front, done + penalty);
        front->line = NO_LINE;
    } else if (guess == RIGHT_ONCE_DECODED) {
        fetch_wrong_path(front, front->fetched + redecode);
        front_restart(front, next_cycle(front->fetched) + redecode);
    } else if (guess == RIGHT_TAKEN && fetches) {
        front->fetched = next_cycle(front->fetched);
    }
    if (guess != RIGHT_NOT_TAKEN)
        front->block_line = NO_LINE;
    return guess == WRONG;
}
