// SPDX-License-Identifier: MIT
#include "processor.h"

#define READ(key) (read.key = option_number(options, #key "="))

const struct processor *processor_read(const struct options *options)
{
    static const char *const latencies[] = {
        "l1i.cycles=", "l1d.cycles=", "l2.cycles=", "l3.cycles=", "memory_cycles=",
    };
    static struct processor read;

    read = (struct processor){.line_bits = __builtin_ctzl(option_number(options, "line_bytes="))};
    for (enum array level = L1I; level <= MEMORY; level++)
        read.latency[level] = option_number(options, latencies[level]);
    READ(trap_cycles);

    READ(core.width), READ(core.decode_width), READ(core.window), READ(core.store_queue);
    READ(core.l1d_misses), READ(core.fetch_queue), READ(core.fetch_ahead);
    READ(core.micro_op_cache), READ(core.string_bytes), READ(core.early_stores);
    read.core.fuses = strcmp(option_text(options, "core.micro_ops="), "fused") == 0;

    READ(predictor.entries), READ(predictor.tables), READ(predictor.history);
    READ(predictor.targets), READ(predictor.target_ways), READ(predictor.indirect);
    READ(predictor.returns);
    read.predictor.is_tage = strcmp(option_text(options, "predictor.kind="), "tage") == 0;

    if (option_number(options, "prefetch="))
        READ(prefetchers.l1i_lines), READ(prefetchers.l2_lines), READ(prefetchers.strides);
    READ(prefetchers.instructions);

    READ(costs.line_fetch), READ(costs.mispredict), READ(costs.redecode), READ(costs.store);
    READ(costs.forward), READ(costs.second_tlb), READ(costs.page_walk), READ(costs.drain);
    READ(costs.locked), READ(costs.system), READ(costs.interrupt), READ(costs.string);
    READ(costs.entry_code);
    return &read;
}
