// SPDX-License-Identifier: MIT
/*
 * An instruction starts when it has a place in the window and its operands are ready. So misses
 * overlap unless one needs another's result, and a branch that waits for a miss costs more.
 */
#include "core.h"

#include <stdlib.h>
#include <sys/param.h>

#include "../layout.h"

struct core *core_create(struct model *caches, uint32_t number, const struct processor *processor)
{
    struct core *core = calloc(1, sizeof(*core));
    uint32_t entry_code = processor->costs.entry_code;
    uint64_t trap = CYCLES(MAX(processor->trap_cycles, entry_code) - entry_code);

    if (!core)
        return NULL;
    core->processor = *processor;
    core->op.results[0] = core->op.results[1] = core->op.results[2] = NO_RESULT;
    while (core->window_mask + 1 < processor->core.window)
        core->window_mask = 2 * core->window_mask + 1;
    core->memory.caches = caches;
    core->memory.actor = (struct actor){number, USER, &core->counts.tally};
    core->memory.prefetches = &core->counts.prefetches;
    core->memory.processor = &core->processor;
    front_init(&core->front, &core->processor, &core->memory);

    for (enum kind kind = PRIVILEGED; kind <= INVALIDATES_PAGE; kind++)
        core->stalls[kind] = CYCLES(processor->costs.system);
    core->stalls[ATOMIC] = CYCLES(processor->costs.locked);
    core->stalls[DRAINS] = CYCLES(processor->costs.drain);
    core->stalls[PORT] = CYCLES(DEVICE);
    core->stalls[IRET] = CYCLES(processor->costs.interrupt);
    core->stalls[SYSCALL] = trap * SYSCALL_SHARE / 16;
    core->stalls[SYSRET] = trap * SYSRET_SHARE / 16;
    core->stalls[SWAPGS] = trap * SWAPGS_SHARE / 16;
    return core;
}

static bool waits_for_stores(enum kind kind)
{
    return kind == ATOMIC || kind == FENCE || kind == PORT;
}

/*
 * QEMU runs a string instruction one element at a time, and a real core several in a step. Returns
 * whether an earlier step has already moved this element.
 */
static bool step_string(struct core *core, const struct op *op, bool goes_on)
{
    if (!goes_on)
        core->front.fetched += CYCLES(core->processor.costs.string);
    core->is_within_step = goes_on && core->step_left;
    if (!core->is_within_step)
        core->step_left = core->processor.core.string_bytes;
    core->step_left -= op->element;
    return core->is_within_step;
}

void core_begin(struct core *core, const struct op *op)
{
    const uint64_t *registers = core->registers;
    struct front *front = &core->front;
    bool goes_on = op->kind == REPEATED && op->address == core->op.address;
    /* A comparison and the branch after it are one micro-operation. */
    unsigned micro_ops = op->kind == CONDITIONAL && core->op.fuses ? 0 : op->micro_ops;

    if (op->element && step_string(core, op, goes_on))
        return;
    core->op = *op;
    core->op.micro_ops = micro_ops;
    if (!goes_on) {
        core->counts.tally.instructions++;
        core->memory.actor.mode = op->mode;
        front_fetch(front, &core->op);
    }
    front_deliver(front, micro_ops);

    uint64_t leaving = core->micro_ops + micro_ops - 1 - core->processor.core.window;
    uint64_t has_room = micro_ops ? core->window[leaving & core->window_mask] : 0;
    uint64_t in_order = core->dispatched + (uint64_t)micro_ops * front->slot;
    uint64_t start = MAX(MAX(in_order, front->fetched), has_room);

    core->dispatched = start;
    front->fetched = MAX(front->fetched + front->lead, start) - front->lead;
    /*
     * Serialising instructions wait for earlier ones. If swapgs did too, no trap could be as cheap
     * as Nehalem's.
     */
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
    uint64_t *place = &core->store_queue[core->oldest_store];

    if (++core->oldest_store == core->processor.core.store_queue)
        core->oldest_store = 0;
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

    if ((frame ^ last) >> core->processor.line_bits && (frame ^ last) < PAGE_SIZE) {
        uint64_t second = memory_access(memory, core->op.address, last, store, time);

        done = MAX(done, second);
    }
    return done;
}

/* Stores reach L1d in order. A real core asks for their lines before that, so misses overlap. */
static uint64_t store_ends(struct core *core, uint64_t frame, unsigned size, uint64_t addressed)
{
    uint64_t starts = store_starts(core);
    uint64_t queued = MAX(addressed, core->store_queue[core->oldest_store]);
    uint64_t owned =
        touch(core, frame, size, true, core->processor.core.early_stores ? queued : starts);

    return MAX(owned, starts + CYCLES(core->processor.costs.store));
}

void core_access(struct core *core, uint64_t address, uint64_t frame, unsigned size, bool store)
{
    if (core->is_within_step)
        return;

    const struct processor *processor = &core->processor;
    uint64_t time = memory_translate(&core->memory, address, frame, core->addressed);
    struct stored *stored = &core->stored[frame / 8 % STORED_WORDS];

    if (core->op.element)
        size = processor->core.string_bytes;
    if (store) {
        core->ready = MAX(core->ready, time);
        queue_store(core, store_ends(core, frame, size, time));
        stored->word = frame / 8;
        core->storing = stored;
        return;
    }

    uint64_t done = touch(core, frame, size, false, time);

    /* Forward from a store that may still be queued. If it is not, its line is in L1d. */
    if (stored->word == frame / 8 && stored->time + CYCLES(processor->core.window) > time)
        done = MAX(time + CYCLES(processor->latency[L1D]),
                   stored->time + CYCLES(processor->costs.forward));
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

void core_prefetch(struct core *core, uint64_t address, uint64_t frame, uint64_t time)
{
    memory_prefetch(&core->memory, frame, memory_translate(&core->memory, address, frame, time));
}

void core_end(struct core *core, uint64_t next)
{
    if (core->is_within_step) {
        core->is_within_step = false;
        return;
    }

    const struct op *op = &core->op;
    uint64_t done = core->ready + CYCLES(op->cycles) + core->stalls[op->kind];
    uint64_t in_order = core->retired + (uint64_t)op->micro_ops * core->front.slot;
    uint64_t retired = MAX(in_order, done + CYCLES(RETIRE));

    for (size_t i = 0; i < sizeof(op->results); i++)
        core->registers[op->results[i]] = done;
    if (core->storing) {
        core->storing->time = done;
        core->storing = NULL;
    }
    for (unsigned i = 0; i < op->micro_ops; i++)
        core->window[core->micro_ops++ & core->window_mask] = retired;
    core->counts.micro_ops += op->micro_ops;
    core->counts.busy += retired - core->retired;
    core->retired = retired;

    if (op->kind == PLAIN || op->element)
        return;
    if (op->kind <= REPEATED) {
        /* A string's loop waits for no data. */
        uint64_t known = op->kind == REPEATED ? core->dispatched : done;

        core->counts.branch_misses += front_branch(&core->front, op, next, known);
    } else {
        core->counts.traps += op->kind == SYSCALL;
        core->dispatched = MAX(core->dispatched, done);
        /* Fetch restarts, since the next address is known only now. */
        if (op->kind >= SYSCALL && op->kind != SWAPGS)
            front_restart(&core->front, done);
    }
}

void core_skip_to(struct core *core, uint64_t time)
{
    if (time > core->retired) {
        core->retired = core->dispatched = core->addressed = core->ready = time;
        core->front.fetched = core->front.predicted = time;
    }
}
