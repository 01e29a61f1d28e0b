// SPDX-License-Identifier: MIT
/* Nothing here may call libc, because FlexSC-Threads runs it where libc cannot be entered. */
#include "core.h"

#include "raw.h"

int flexsc__core_open(struct flexsc__core *core, const struct flexsc_params *request)
{
    struct flexsc_params params = *request;
    int error = (int)RAW(FLEXSC_NR_REGISTER, &params, sizeof(params));

    if (error)
        return error;

    char *map = (char *)(uintptr_t)params.map_addr;
    uint32_t nr_entries = params.pages * FLEXSC_ENTRIES_PER_PAGE;

    *core = (struct flexsc__core){
        .control = (struct flexsc_control *)map,
        .entries = (struct flexsc_entry *)(map + params.entries_offset),
        .sq = (uint32_t *)(map + params.sq_offset),
        .cq = (uint32_t *)(map + params.cq_offset),
        .sq_mask = params.sq_size - 1,
        .cq_mask = params.cq_size - 1,
        .free = flexsc__allocate(nr_entries * sizeof(uint32_t)),
        .nr_entries = nr_entries,
        .map_size = params.map_size,
        .remote = params.nr_cores > 0,
    };
    if (!(params.flags & FLEXSC_REGISTER_NO_PARKING))
        core->features = core->control->features;
    if (!core->free) {
        flexsc__core_close(core);
        return -ENOMEM;
    }
    while (core->nr_free < nr_entries) {
        core->free[core->nr_free] = nr_entries - 1 - core->nr_free;
        core->nr_free++;
    }
    return 0;
}

void flexsc__core_close(struct flexsc__core *core)
{
    RAW(FLEXSC_NR_REGISTER, NULL, 0);
    RAW(SYS_munmap, core->control, core->map_size);
    flexsc__core_forget(core);
}

void flexsc__core_forget(struct flexsc__core *core)
{
    if (core->free)
        RAW(SYS_munmap, core->free, core->nr_entries * sizeof(uint32_t));
    *core = (struct flexsc__core){.counts = core->counts};
}

int flexsc__wait(struct flexsc__core *core, uint32_t count, const struct timespec *deadline)
{
    long result = RAW(FLEXSC_NR_WAIT, 0, count, deadline);

    core->counts.waits++;
    return result < 0 ? (int)result : 0;
}

long flexsc__trap(struct flexsc__core *core, const struct flexsc_entry *entry)
{
    const __u64 *args = entry->args;

    core->counts.trapped++;
    return RAW(entry->nr, args[0], args[1], args[2], args[3], args[4], args[5]);
}
