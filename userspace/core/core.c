// SPDX-License-Identifier: MIT
/* Nothing here may call libc, because FlexSC-Threads runs it where libc cannot be entered. */
#define FLEXSC_INSIDE_CORE
#include "core.h"

#include "clock.h"
#include "user/user.h"

int (*flexsc__read_clock)(clockid_t clock, struct timespec *time);

/*
 * Switches the core to a new mapping, with `free` as its stack of free entries. The added entries
 * go to the bottom of that stack.
 */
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
    int error = !free        ? -ENOMEM
                : core->user ? flexsc__user_map(core, params)
                             : (int)RAW(FLEXSC_NR_REGISTER, params, sizeof(*params));

    if (!error)
        use_mapping(core, params, free);
    else if (free)
        RAW(SYS_munmap, free, size);
    return error;
}

static int map_first_pages(struct flexsc__core *core, struct flexsc_params params)
{
    int error = map_pages(core, &params);

    if (!error && !(params.flags & FLEXSC_REGISTER_NO_PARKING))
        core->features = core->control->features;
    core->doorbell.owner = (pid_t)RAW(SYS_gettid);
    core->descriptor = -1;
    return error;
}

int flexsc__core_open(struct flexsc__core *core, const struct flexsc_params *request)
{
    struct flexsc__core opened = {.remote = request->nr_cores > 0};
    int error = map_first_pages(&opened, *request);

    if (!error)
        *core = opened;
    return error;
}

int flexsc__core_open_user(struct flexsc__core *core, const struct flexsc_params *request)
{
    if (!request->pages || request->pages > FLEXSC_MAX_PAGES)
        return -EINVAL;
    *core = (struct flexsc__core){.doorbell = {.is_users = true, .epoll = -1, .event = -1}};
    int error = flexsc__user_create(core, request->flags, request->pages)
                    ?: map_first_pages(core, *request);

    if (error)
        flexsc__core_forget(core);
    return error;
}

int flexsc__core_grow(struct flexsc__core *core, uint32_t pages)
{
    return map_pages(core, &(struct flexsc_params){.flags = FLEXSC_REGISTER_GROW, .pages = pages});
}

static void end_calls(struct flexsc__core *core)
{
    if (core->user)
        flexsc__user_stop(core);
    else
        RAW(FLEXSC_NR_REGISTER, NULL, 0);
}

void flexsc__core_stop(struct flexsc__core *core, uint32_t nr_offered,
                       void (*put)(void *buffer, void *data), void *data)
{
    end_calls(core);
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
    end_calls(core);
    for (uint32_t i = 0; flexsc__tracing && i < core->nr_entries; i++)
        if (core->entries[i].status != FLEXSC_STATUS_FREE)
            flexsc__trace_entry(&core->entries[i]);
    if (!core->user)
        RAW(SYS_munmap, core->control, core->map_size);
    flexsc__core_forget(core);
}

void flexsc__core_forget(struct flexsc__core *core)
{
    if (core->free)
        RAW(SYS_munmap, core->free, core->nr_entries * sizeof(uint32_t));
    if (core->user) {
        flexsc__user_destroy(core);
        RAW(SYS_munmap, core->control, core->map_size);
    }
    if (core->nr_entries && core->descriptor >= 0)
        RAW(SYS_close, core->descriptor);
    *core = (struct flexsc__core){.counts = core->counts, .doorbell = core->doorbell};
}

int flexsc__wait(struct flexsc__core *core, uint32_t count, const struct timespec *deadline)
{
    long result = core->user ? flexsc__user_wait(core, count, deadline)
                             : RAW(FLEXSC_NR_WAIT, 0, count, deadline);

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

bool flexsc__prepare_wake(struct flexsc__core *core, struct flexsc__call *call)
{
    if (core->doorbell.is_users)
        return flexsc__user_prepare_wake(&core->doorbell, call);
    *call = (struct flexsc__call){FLEXSC_NR_WAIT, {FLEXSC_WAIT_WAKE, core->doorbell.owner}};
    return true;
}

int flexsc__descriptor(struct flexsc__core *core)
{
    if (core->user)
        return flexsc__user_descriptor(core);
    if (core->descriptor < 0)
        core->descriptor = (int)RAW(FLEXSC_NR_WAIT, FLEXSC_WAIT_DESCRIPTOR);
    return core->descriptor;
}

void flexsc__catch_up(struct flexsc__core *core)
{
    if (core->user)
        flexsc__user_catch_up(core);
}

long flexsc__compare_with(pid_t thread)
{
    return RAW(FLEXSC_NR_WAIT, FLEXSC_WAIT_COMPARE, thread, NULL);
}

int flexsc__set_notice(struct flexsc_notice *notice)
{
    return (int)RAW(FLEXSC_NR_WAIT, FLEXSC_WAIT_NOTICE, 0, notice);
}
