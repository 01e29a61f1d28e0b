// SPDX-License-Identifier: MIT
/*
 * An instruction starts when it has a place in the window and its operands are ready. So misses
 * overlap unless one needs another's result, and a branch that waits for a miss costs more.
 */
#include "core.h"

#include <stdlib.h>
#include <sys/param.h>

#include "../layout.h"

#define NO_LINE UINT64_MAX

struct core *core_create(struct model *caches, uint32_t number, uint32_t line_bits,
                         const struct speeds *speeds)
{
    struct core *core = calloc(1, sizeof(*core));
    uint64_t trap = CYCLES(MAX(speeds->trap, TRAP_CODE) - TRAP_CODE);

    if (!core)
        return NULL;
    core->line = NO_LINE;
    core->op.results[0] = core->op.results[1] = core->op.results[2] = NO_RESULT;
    core->memory.caches = caches;
    core->memory.actor = (struct actor){number, USER, &core->counts.tally};
    core->memory.prefetches = &core->counts.prefetches;
    core->memory.speeds = *speeds;
    core->memory.line_bits = line_bits;

    for (enum kind kind = PRIVILEGED; kind <= INVALIDATES_PAGE; kind++)
        core->stalls[kind] = CYCLES(SYSTEM);
    core->stalls[ATOMIC] = CYCLES(LOCKED);
    core->stalls[DRAINS] = CYCLES(DRAIN);
    core->stalls[PORT] = CYCLES(DEVICE);
    core->stalls[IRET] = CYCLES(INTERRUPT);
    core->stalls[SYSCALL] = trap * SYSCALL_SHARE / 16;
    core->stalls[SYSRET] = trap * SYSRET_SHARE / 16;
    core->stalls[SWAPGS] = trap * SWAPGS_SHARE / 16;
    return core;
}

static inline uint64_t next_cycle(uint64_t time)
{
    return roundup(time, WIDTH);
}

static inline void fetch(struct core *core, uint64_t address)
{
    uint64_t line = address >> core->memory.line_bits;

    if (line != core->line) {
        core->line = line;
        core->fetched = memory_fetch(&core->memory, address, next_cycle(core->fetched));
    }
}

static bool waits_for_stores(enum kind kind)
{
    return kind == ATOMIC || kind == FENCE || kind == PORT;
}

void core_begin(struct core *core, const struct op *op)
{
    const uint64_t *registers = core->registers;
    uint64_t last_byte = op->address + op->length - 1;

    if (op->kind != REPEATED || op->address != core->op.address) {
        core->counts.tally.instructions++;
        core->memory.actor.mode = op->mode;
        fetch(core, op->address);
        /* The frame of a following page is not known. */
        if ((last_byte ^ op->address) < PAGE_SIZE)
            fetch(core, last_byte);
    }
    core->op = *op;
    core->fetched += op->micro_ops;

    uint64_t has_room = core->window[(core->micro_ops + op->micro_ops - 1) % WINDOW];
    uint64_t start = MAX(MAX(core->dispatched + op->micro_ops, core->fetched), has_room);

    core->dispatched = start;
    core->fetched = MAX(core->fetched + FETCH_LEAD, start) - FETCH_LEAD;
    /* If swapgs waited too, no trap could be as cheap as Nehalem's. */
    if (op->kind >= ATOMIC && op->kind != SWAPGS)
        start = MAX(start, waits_for_stores(op->kind) ? MAX(core->retired, core->stores_done)
                                                      : core->retired);
    core->addressed = MAX(start, MAX(registers[op->pointers[0]], registers[op->pointers[1]]));
    core->ready = MAX(MAX(MAX(registers[op->sources[0]], registers[op->sources[1]]),
                          MAX(registers[op->sources[2]], registers[op->sources[3]])),
                      core->addressed);
}

static void queue_store(struct core *core, uint64_t done)
{
    uint64_t *place = &core->store_queue[core->stores++ % STORE_QUEUE];

    core->dispatched = MAX(core->dispatched, *place);
    core->ready = MAX(core->ready, *place);
    *place = core->stores_done = done;
}

static uint64_t store_starts(const struct core *core)
{
    return MAX(core->stores_done, MAX(core->retired, core->ready + CYCLES(RETIRE)));
}

static inline uint64_t touch(struct core *core, uint64_t frame, unsigned size, bool store,
                             uint64_t time)
{
    struct memory *memory = &core->memory;
    uint64_t last = frame + size - 1;
    uint64_t done = memory_access(memory, core->op.address, frame, store, time);

    if ((frame ^ last) >> memory->line_bits && (frame ^ last) < PAGE_SIZE) {
        uint64_t second = memory_access(memory, core->op.address, last, store, time);

        done = MAX(done, second);
    }
    return done;
}

void core_access(struct core *core, uint64_t address, uint64_t frame, unsigned size, bool store)
{
    uint64_t time = memory_translate(&core->memory, address, frame, core->addressed);
    struct stored *stored = &core->stored[frame / 8 % STORED_WORDS];

    if (store) {
        core->ready = MAX(core->ready, time);
        queue_store(core, touch(core, frame, size, true, store_starts(core)));
        stored->word = frame / 8;
        core->storing = stored;
        return;
    }

    uint64_t done = touch(core, frame, size, false, time);

    /* The store may still be queued. If it is not, its line is in L1d. */
    if (stored->word == frame / 8 && stored->time + CYCLES(WINDOW) > time)
        done = MAX(time + CYCLES(core->memory.speeds.latency[L1D]), stored->time + CYCLES(FORWARD));
    core->ready = MAX(core->ready, done);
}

void core_access_device(struct core *core, unsigned cycles, bool store)
{
    uint64_t done = store_starts(core) + CYCLES(cycles);

    if (store)
        queue_store(core, done);
    else
        core->ready = done;
}

static void mispredict(struct core *core, uint64_t done)
{
    core->counts.branch_misses++;
    core->fetched = MAX(core->fetched, done + CYCLES(MISPREDICT));
    core->line = NO_LINE;
}

/* Fetch runs on in a straight line until it is called back, and fills the caches as it goes. */
static void stray(struct core *core, uint64_t until)
{
    uint64_t address = core->predictor.astray, line = 1UL << core->memory.line_bits;

    for (uint64_t time = core->fetched, lines = 0; time < until && lines < STRAY_LINES; lines++) {
        time = memory_fetch(&core->memory, address, time) + CYCLES(STRAY_LINE);
        address += line;
    }
}

static void end_branch(struct core *core, uint64_t next, uint64_t done)
{
    enum guess guess = predictor_resolve(&core->predictor, &core->op, next);

    if (guess == WRONG) {
        stray(core, done + CYCLES(MISPREDICT) / 2);
        mispredict(core, done);
    } else if (guess == RIGHT_ONCE_DECODED) {
        stray(core, core->fetched + CYCLES(REDECODE));
        core->fetched = next_cycle(core->fetched) + CYCLES(REDECODE);
    } else if (guess == RIGHT_TAKEN) {
        core->fetched = next_cycle(core->fetched);
    }
}

void core_end(struct core *core, uint64_t next)
{
    const struct op *op = &core->op;
    uint64_t done = core->ready + CYCLES(op->cycles) + core->stalls[op->kind];
    uint64_t retired = MAX(core->retired + op->micro_ops, done + CYCLES(RETIRE));

    for (size_t i = 0; i < sizeof(op->results); i++)
        core->registers[op->results[i]] = done;
    if (core->storing) {
        core->storing->time = done;
        core->storing = NULL;
    }
    for (unsigned i = 0; i < op->micro_ops; i++)
        core->window[core->micro_ops++ % WINDOW] = retired;
    core->counts.micro_ops += op->micro_ops;
    core->counts.busy += retired - core->retired;
    core->retired = retired;

    if (op->kind == PLAIN)
        return;
    if (op->kind < REPEATED) {
        end_branch(core, next, done);
    } else if (op->kind == REPEATED) {
        /* Its loop is a branch in microcode, which waits for no data. */
        if (predictor_resolve(&core->predictor, op, next) == WRONG)
            mispredict(core, core->dispatched);
    } else {
        core->counts.traps += op->kind == SYSCALL;
        core->dispatched = MAX(core->dispatched, done);
        /* Only now is it known where to fetch from. */
        if (op->kind >= SYSCALL && op->kind != SWAPGS)
            core->fetched = MAX(core->fetched, done);
    }
}

void core_skip_to(struct core *core, uint64_t time)
{
    if (time > core->retired)
        core->retired = core->dispatched = core->fetched = core->addressed = core->ready = time;
}
