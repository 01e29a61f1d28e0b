// SPDX-License-Identifier: MIT
/*
 * The caches take a line in at once. Its time of arrival is kept beside them, so that a second
 * access waits for the first one's miss, and a late prefetch hides only part of one.
 */
#include "memory.h"

#include <stdlib.h>
#include <sys/param.h>

#include "../layout.h"

static struct arrival *arrival_of(struct memory *memory, enum array level, uint64_t address)
{
    return &memory->arrivals[level][(address >> memory->line_bits) % ARRIVALS];
}

static void expect(struct memory *memory, enum array level, uint64_t address, uint64_t time,
                   bool prefetched)
{
    *arrival_of(memory, level, address) =
        (struct arrival){address >> memory->line_bits, time, prefetched};
}

/* For a hit. Returns whether it is the first use of a prefetch, which prompts the next. */
static inline bool await(struct memory *memory, enum array level, uint64_t address, uint64_t *time)
{
    struct arrival *arrival = arrival_of(memory, level, address);

    if (arrival->line != address >> memory->line_bits)
        return false;

    bool prefetched = arrival->prefetched;

    arrival->prefetched = false;
    *time = MAX(*time, arrival->time);
    return prefetched;
}

static uint64_t latency(const struct memory *memory, enum array source)
{
    return CYCLES(memory->speeds.latency[source]);
}

static bool may_prefetch(const struct memory *memory, uint64_t from, uint64_t to)
{
    return memory->speeds.prefetch && (from ^ to) < PAGE_SIZE;
}

static struct actor prefetcher(const struct memory *memory)
{
    return (struct actor){memory->actor.core, memory->actor.mode, memory->prefetches};
}

/* When a line that an L1 lacked comes from `source`. */
static uint64_t from_below(struct memory *memory, enum array source, uint64_t address,
                           uint64_t time)
{
    uint64_t arrives = time + latency(memory, source);
    struct actor actor = prefetcher(memory);

    if (source == L2 && !await(memory, L2, address, &arrives))
        return arrives;
    for (uint64_t ahead = 1; ahead <= L2_PREFETCH_LINES; ahead++) {
        uint64_t next = address + (ahead << memory->line_bits);

        if (!may_prefetch(memory, address, next))
            break;
        source = model_fill_l2(memory->caches, &actor, next);
        if (source != L2)
            expect(memory, L2, next, time + latency(memory, source), true);
    }
    return arrives;
}

/* The latencies are those of loads. The pipeline's depth takes in L1's part of a fetch. */
static uint64_t to_l1(struct memory *memory, enum array level, enum array source, uint64_t address,
                      uint64_t time)
{
    uint64_t arrives = from_below(memory, source, address, time);

    return level == L1I ? arrives + CYCLES(LINE_FETCH) - latency(memory, L1D) : arrives;
}

static void prefetch(struct memory *memory, enum array level, uint64_t from, int64_t step,
                     uint64_t time)
{
    struct actor actor = prefetcher(memory);
    uint64_t to = from + step;

    if (!may_prefetch(memory, from, to))
        return;

    enum array source = level == L1I ? model_fetch(memory->caches, &actor, to)
                                     : model_access(memory->caches, &actor, to, false);

    if (source != level)
        expect(memory, level, to, to_l1(memory, level, source, to, time), true);
}

uint64_t memory_fetch(struct memory *memory, uint64_t address, uint64_t time)
{
    bool kernel = memory->actor.mode == KERNEL;
    /* QEMU does not tell the virtual address of code. The frame stands in for it. */
    struct page page = {kernel ? IMAGE + address : address, address, kernel};

    if (!model_translate(memory->caches, &memory->actor, &page, true))
        time += CYCLES(PAGE_WALK);

    enum array source = model_fetch(memory->caches, &memory->actor, address);
    uint64_t arrives = time + CYCLES(LINE_FETCH);

    if (source != L1I)
        arrives = to_l1(memory, L1I, source, address, time);
    if (source != L1I || await(memory, L1I, address, &arrives))
        prefetch(memory, L1I, address, 1L << memory->line_bits, time);
    return arrives;
}

uint64_t memory_translate(struct memory *memory, uint64_t address, uint64_t frame, uint64_t time)
{
    struct page page = {address, frame, is_large(address)};

    return model_translate(memory->caches, &memory->actor, &page, false) ? time
                                                                         : time + CYCLES(PAGE_WALK);
}

static void follow_stride(struct memory *memory, uint64_t instruction, uint64_t address,
                          uint64_t time)
{
    struct stride *stride = &memory->strides[instruction % STRIDE_ENTRIES];
    int64_t step = address - stride->address, line = 1L << memory->line_bits;
    bool same = stride->instruction == instruction && stride->step == step;

    *stride = (struct stride){instruction, address, step, same ? stride->repeats + 1 : 0};
    if (stride->repeats && step)
        prefetch(memory, L1D, address, labs(step) >= line ? step : step < 0 ? -line : line, time);
}

uint64_t memory_access(struct memory *memory, uint64_t instruction, uint64_t address, bool store,
                       uint64_t time)
{
    enum array source = model_access(memory->caches, &memory->actor, address, store);
    uint64_t arrives = time + (store ? CYCLES(STORE) : latency(memory, L1D));

    if (source != L1D) {
        uint64_t *buffer = &memory->misses[memory->oldest_miss++ % L1_MISSES];

        /* Stores miss one at a time, long after the loads around them. */
        arrives = from_below(memory, source, address, store ? time : MAX(time, *buffer));
        if (!store)
            *buffer = arrives;
        expect(memory, L1D, address, arrives, false);
    }
    if (source != L1D || await(memory, L1D, address, &arrives))
        follow_stride(memory, instruction, address, time);
    return arrives;
}
