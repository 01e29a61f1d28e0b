// SPDX-License-Identifier: MIT
/*
 * The caches take a line in at once. Its time of arrival is kept beside them, so that a second
 * access waits for the first one's miss, and a late prefetch hides only part of one.
 */
#include "memory.h"

#include <stdlib.h>
#include <sys/param.h>

#include "../layout.h"
#include "../sets.h"

static struct arrival *arrival_of(struct memory *memory, enum array level, uint64_t address)
{
    uint64_t line = address >> memory->processor->line_bits;

    /* The sum keeps lines that are 64 KB apart from taking each other's place. */
    return &memory->arrivals[level][(line + line / ARRIVALS) % ARRIVALS];
}

static void expect(struct memory *memory, enum array level, uint64_t address, uint64_t time,
                   bool prefetched)
{
    *arrival_of(memory, level, address) =
        (struct arrival){address >> memory->processor->line_bits, time, prefetched};
}

/*
 * On a hit, delays `time` until the line has arrived. Returns whether this is the first use of a
 * prefetched line, which prompts the next prefetch.
 */
static inline bool await(struct memory *memory, enum array level, uint64_t address, uint64_t *time)
{
    struct arrival *arrival = arrival_of(memory, level, address);

    if (arrival->line != address >> memory->processor->line_bits)
        return false;

    bool prefetched = arrival->prefetched;

    arrival->prefetched = false;
    *time = MAX(*time, arrival->time);
    return prefetched;
}

static uint64_t latency(const struct memory *memory, enum array source)
{
    return CYCLES(memory->processor->latency[source]);
}

/* A hardware prefetcher has only physical addresses, so it stays within a page. */
static bool may_prefetch(uint64_t from, uint64_t to)
{
    return (from ^ to) < PAGE_SIZE;
}

static struct actor prefetcher(const struct memory *memory)
{
    return (struct actor){memory->actor.core, memory->actor.mode, memory->prefetches};
}

/* Returns when a line that an L1 lacked arrives from `source`, and runs L2's prefetcher. */
static uint64_t from_below(struct memory *memory, enum array source, uint64_t address,
                           uint64_t time)
{
    uint64_t arrives = time + latency(memory, source);
    struct actor actor = prefetcher(memory);

    if (source == L2 && !await(memory, L2, address, &arrives))
        return arrives;
    for (uint64_t ahead = 1; ahead <= memory->processor->prefetchers.l2_lines; ahead++) {
        uint64_t next = address + (ahead << memory->processor->line_bits);

        if (!may_prefetch(address, next))
            break;
        source = model_fill_l2(memory->caches, &actor, next);
        if (source != L2)
            expect(memory, L2, next, time + latency(memory, source), true);
    }
    return arrives;
}

/*
 * Returns when a line reaches an L1. The latencies are those of loads, so a fetch leaves out L1d's
 * part, which the pipeline's depth covers.
 */
static uint64_t to_l1(struct memory *memory, enum array level, enum array source, uint64_t address,
                      uint64_t time)
{
    uint64_t arrives = from_below(memory, source, address, time);

    if (level != L1I)
        return arrives;
    return arrives + CYCLES(memory->processor->costs.line_fetch) - latency(memory, L1D);
}

static void prefetch(struct memory *memory, enum array level, uint64_t from, int64_t step,
                     uint64_t time)
{
    struct actor actor = prefetcher(memory);
    uint64_t to = from + step;

    if (!may_prefetch(from, to))
        return;

    enum array source = level == L1I ? model_fetch(memory->caches, &actor, to)
                                     : model_access(memory->caches, &actor, to, false);

    if (source != level)
        expect(memory, level, to, to_l1(memory, level, source, to, time), true);
}

static inline uint64_t translate(struct memory *memory, const struct page *page, bool fetch)
{
    enum translation source = model_translate(memory->caches, &memory->actor, page, fetch);

    if (source == FIRST_LEVEL)
        return 0;
    return CYCLES(source == SECOND_LEVEL ? memory->processor->costs.second_tlb
                                         : memory->processor->costs.page_walk);
}

uint64_t memory_fetch(struct memory *memory, uint64_t address, uint64_t time)
{
    const struct processor *processor = memory->processor;
    bool kernel = memory->actor.mode == KERNEL;
    /* QEMU does not tell the virtual address of code. The frame stands in for it. */
    struct page page = {kernel ? IMAGE + address : address, address, kernel};

    time += translate(memory, &page, true);

    enum array source = model_fetch(memory->caches, &memory->actor, address);
    uint64_t arrives = time + CYCLES(processor->costs.line_fetch);

    if (source != L1I)
        arrives = to_l1(memory, L1I, source, address, time);
    if (source != L1I || await(memory, L1I, address, &arrives))
        for (int64_t ahead = 1; ahead <= processor->prefetchers.l1i_lines; ahead++)
            prefetch(memory, L1I, address, ahead << processor->line_bits, time);
    return arrives;
}

uint64_t memory_translate(struct memory *memory, uint64_t address, uint64_t frame, uint64_t time)
{
    return time + translate(memory, &(struct page){address, frame, is_large(address)}, false);
}

static void follow_stride(struct memory *memory, uint64_t instruction, uint64_t address,
                          uint64_t time)
{
    struct stride *stride =
        &memory->strides[index_among(memory->processor->prefetchers.strides, instruction)];
    int64_t step = address - stride->address, line = 1L << memory->processor->line_bits;
    bool same = stride->instruction == instruction && stride->step == step;

    *stride = (struct stride){instruction, address, step, same ? stride->repeats + 1 : 0};
    if (stride->repeats && step)
        prefetch(memory, L1D, address, labs(step) >= line ? step : step < 0 ? -line : line, time);
}

/* A miss waits for the oldest miss's fill buffer, and holds it until its own line arrives. */
static uint64_t miss(struct memory *memory, enum array source, uint64_t address, uint64_t time,
                     bool takes_buffer)
{
    uint64_t *buffer = &memory->misses[memory->oldest_miss];
    uint64_t arrives =
        from_below(memory, source, address, takes_buffer ? MAX(time, *buffer) : time);

    if (++memory->oldest_miss == memory->processor->core.l1d_misses)
        memory->oldest_miss = 0;
    if (takes_buffer)
        *buffer = arrives;
    expect(memory, L1D, address, arrives, false);
    return arrives;
}

uint64_t memory_access(struct memory *memory, uint64_t instruction, uint64_t address, bool store,
                       uint64_t time)
{
    const struct processor *processor = memory->processor;
    enum array source = model_access(memory->caches, &memory->actor, address, store);
    uint64_t arrives = time + (store ? 0 : latency(memory, L1D));

    /* Stores that do not start early miss one at a time, long after the loads around them. */
    if (source != L1D)
        arrives = miss(memory, source, address, time, !store || processor->core.early_stores);
    if ((source != L1D || await(memory, L1D, address, &arrives)) && processor->prefetchers.strides)
        follow_stride(memory, instruction, address, time);
    return arrives;
}

void memory_prefetch(struct memory *memory, uint64_t address, uint64_t time)
{
    struct actor actor = prefetcher(memory);
    enum array source = model_access(memory->caches, &actor, address, false);

    if (source != L1D)
        miss(memory, source, address, time, true);
}
