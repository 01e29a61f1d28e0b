/* SPDX-License-Identifier: MIT */
/* What the timing model takes from a machine file. nehalem.toml says what each key means. */
#ifndef TIMING_PROCESSOR_H
#define TIMING_PROCESSOR_H

#include "../options.h"

/* flexlab/model/hardware.py refuses more than these. */
enum {
    MAX_WINDOW = 2048,
    MAX_QUEUE = 256,
    MAX_ENTRIES = 65536,
    MAX_TABLES = 8,
};

struct processor {
    uint32_t line_bits;
    uint32_t latency[MEMORY + 1]; /* in cycles, from a load to its use */
    uint32_t trap_cycles;
    struct {
        uint32_t width, decode_width, window, store_queue, l1d_misses;
        uint32_t fetch_queue, fetch_ahead, micro_op_cache, string_bytes;
        bool fuses, early_stores;
    } core;
    struct {
        uint32_t entries, tables, history, targets, target_ways, indirect, returns;
        bool is_tage;
    } predictor;
    struct {
        uint32_t l1i_lines, l2_lines, strides;
        bool instructions;
    } prefetchers;
    struct {
        uint32_t line_fetch, mispredict, redecode, store, forward, second_tlb, page_walk;
        uint32_t drain, locked, system, interrupt, string, entry_code;
    } costs;
};

/* Each option is a key of the file, as in core.width=4. The result lasts until the next call. */
const struct processor *processor_read(const struct options *options);

#endif
