// SPDX-License-Identifier: MIT
/* Nothing here may call libc, because FlexSC-Threads runs it where libc cannot be entered. */
#define FLEXSC_INSIDE_CORE
#include "core.h"

#include "raw.h"

/* The new entries go to the bottom of the stack, which is `free` from now on. */
static void use_mapping(struct flexsc__core *core, const struct flexsc_params *params,
                        uint32_t *free)
{
    char *map = (char *)(uintptr_t)params->map_addr;
    uint32_t nr_entries = params->pages * FLEXSC_ENTRIES_PER_PAGE;
    uint32_t added = nr_entries - core->nr_entries;

    for (uint32_t i = 0; i < added + core->nr_free; i++)
        free[i] = i < added ? nr_entries - 1 - i : core->free[i - added];
    if (core->nr_entries) {
        RAW(SYS_munmap, core->free, core->nr_entries * sizeof(uint32_t));
        RAW(SYS_munmap, core->control, core->map_size);
    }
    core->control = (struct flexsc_control *)map;
    core->entries = (struct flexsc_entry *)(map + params->entries_offset);
    core->sq = (uint32_t *)(map + params->sq_offset);
    core->cq = (uint32_t *)(map + params->cq_offset);
    core->sq_mask = params->sq_size - 1;
    core->cq_mask = params->cq_size - 1;
    core->map_size = params->map_size;
    core->free = free;
    core->nr_free += added;
    core->nr_entries = nr_entries;
}

static int map_pages(struct flexsc__core *core, struct flexsc_params *params)
{
    if (!params->pages || params->pages > FLEXSC_MAX_PAGES)
        return -EINVAL;

    size_t size = sizeof(uint32_t) * params->pages * FLEXSC_ENTRIES_PER_PAGE;
    uint32_t *free = flexsc__allocate(size);
    int error = free ? (int)RAW(FLEXSC_NR_REGISTER, params, sizeof(*params)) : -ENOMEM;

    if (!error)
        use_mapping(core, params, free);
    else if (free)
        RAW(SYS_munmap, free, size);
    return error;
}

int flexsc__core_open(struct flexsc__core *core, const struct flexsc_params *request)
{
    struct flexsc_params params = *request;
    struct flexsc__core opened = {.remote = params.nr_cores > 0};
    int error = map_pages(&opened, &params);

    if (error)
        return error;
    if (!(params.flags & FLEXSC_REGISTER_NO_PARKING))
        opened.features = opened.control->features;
    *core = opened;
    return 0;
}

int flexsc__core_grow(struct flexsc__core *core, uint32_t pages)
{
    return map_pages(core, &(struct flexsc_params){.flags = FLEXSC_REGISTER_GROW, .pages = pages});
}

void flexsc__core_stop(struct flexsc__core *core, uint32_t nr_offered,
                       void (*put)(void *buffer, void *data), void *data)
{
    RAW(FLEXSC_NR_REGISTER, NULL, 0);
    for (uint32_t i = 0; i < core->nr_entries; i++) {
        const struct flexsc_entry *entry = &core->entries[i];

        if (entry->status == FLEXSC_STATUS_DONE && (entry->outcome & FLEXSC_OUTCOME_BUFFER)) {
            put((void *)(uintptr_t)entry->args[1], data);
            nr_offered--;
        }
    }
    for (uint32_t tail = core->buffers_tail; nr_offered; nr_offered--)
        put((void *)(uintptr_t)core->control->buffers[--tail % FLEXSC_NR_BUFFERS], data);
}

void flexsc__core_close(struct flexsc__core *core)
{
    RAW(FLEXSC_NR_REGISTER, NULL, 0);
    for (uint32_t i = 0; flexsc__tracing && i < core->nr_entries; i++)
        if (core->entries[i].status != FLEXSC_STATUS_FREE)
            flexsc__trace_entry(&core->entries[i]);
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

long flexsc__trap(struct flexsc__core *core, const struct flexsc__call *call)
{
    const uint64_t *args = call->args;

    core->counts.trapped++;
    long result = RAW(call->nr, args[0], args[1], args[2], args[3], args[4], args[5]);

    if (flexsc__tracing)
        flexsc__trace_call(call, result, "trapped");
    return result;
}

void flexsc__wake(pid_t owner)
{
    RAW(FLEXSC_NR_WAIT, FLEXSC_WAIT_WAKE, owner, NULL);
}

int flexsc__open_descriptor(void)
{
    return (int)RAW(FLEXSC_NR_WAIT, FLEXSC_WAIT_DESCRIPTOR);
}

long flexsc__compare_with(pid_t thread)
{
    return RAW(FLEXSC_NR_WAIT, FLEXSC_WAIT_COMPARE, thread, NULL);
}

int flexsc__set_notice(struct flexsc_notice *notice)
{
    return (int)RAW(FLEXSC_NR_WAIT, FLEXSC_WAIT_NOTICE, 0, notice);
}
