// SPDX-License-Identifier: MIT
#include "core.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "config.h"
#include "stats.h"

/*
 * Once syscall threads share the descriptor table, each growth of it waits for an RCU grace
 * period. Grow it now, to about the size that the pages suggest.
 */
static void grow_descriptor_table(uint32_t nr_entries)
{
    struct rlimit limit;
    int fd = open("/", O_PATH | O_CLOEXEC);

    if (fd < 0)
        return;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        rlim_t size = 2 * (rlim_t)nr_entries;
        int high = fcntl(fd, F_DUPFD_CLOEXEC, (size < limit.rlim_cur ? size : limit.rlim_cur) - 1);

        if (high >= 0)
            close(high);
    }
    close(fd);
}

int flexsc__core_open(struct flexsc__core *core, const struct flexsc_config *config)
{
    uint32_t cores[FLEXSC__MAX_CORES];
    struct flexsc_params params;
    int error = flexsc__configure(&params, cores, config);

    if (error)
        return error;
    if (syscall(FLEXSC_NR_REGISTER, &params, sizeof(params)) != 0)
        return -errno;

    char *map = (char *)(uintptr_t)params.map_addr;
    uint32_t nr_entries = params.pages * FLEXSC_ENTRIES_PER_PAGE;

    *core = (struct flexsc__core){
        .control = (struct flexsc_control *)map,
        .entries = (struct flexsc_entry *)(map + params.entries_offset),
        .sq = (uint32_t *)(map + params.sq_offset),
        .cq = (uint32_t *)(map + params.cq_offset),
        .sq_mask = params.sq_size - 1,
        .cq_mask = params.cq_size - 1,
        .free = calloc(nr_entries, sizeof(uint32_t)),
        .nr_entries = nr_entries,
        .map_size = params.map_size,
        .remote = params.nr_cores > 0,
    };
    flexsc__stats_add(core);
    if (!core->free) {
        flexsc__core_close(core);
        return -ENOMEM;
    }
    while (core->nr_free < nr_entries) {
        core->free[core->nr_free] = nr_entries - 1 - core->nr_free;
        core->nr_free++;
    }
    grow_descriptor_table(nr_entries);
    return 0;
}

void flexsc__core_close(struct flexsc__core *core)
{
    syscall(FLEXSC_NR_REGISTER, NULL, 0L);
    munmap(core->control, core->map_size);
    flexsc__stats_remove(core);
    flexsc__core_forget(core);
}

void flexsc__core_forget(struct flexsc__core *core)
{
    free(core->free);
    *core = (struct flexsc__core){0};
}

int flexsc__wait(struct flexsc__core *core, uint32_t count, const struct timespec *deadline)
{
    core->counts.waits++;
    return syscall(FLEXSC_NR_WAIT, 0L, (long)count, deadline) < 0 ? -errno : 0;
}

long flexsc__trap(struct flexsc__core *core, const struct flexsc_entry *entry)
{
    const __u64 *args = entry->args;
    long result = syscall(entry->nr, args[0], args[1], args[2], args[3], args[4], args[5]);

    core->counts.trapped++;
    return result == -1 ? -errno : result;
}
