// SPDX-License-Identifier: MIT
/* The process's one arena, its pump, and the two rings that say which slots have changed. */
#include <pthread.h>
#include <sched.h>

#include "sockets.h"

enum {
    START_POLL_NS = 200000
};

struct arena arena;
static pthread_key_t exit_key;

long arena_call(unsigned long command, unsigned long argument)
{
    return RAW(SYS_ioctl, arena.fd, command, argument);
}

/* Without FLEXSC_CORES, the last CPU, if that leaves the program another. */
static void choose_core(struct flexsc_params *params, uint32_t *last)
{
    cpu_set_t allowed;

    if (params->nr_cores || sched_getaffinity(0, sizeof(allowed), &allowed) ||
        CPU_COUNT(&allowed) < 2)
        return;
    for (*last = CPU_SETSIZE - 1; !CPU_ISSET(*last, &allowed);)
        --*last;
    params->nr_cores = 1;
    params->cores = (uintptr_t)last;
}

/* The pump ends with the thread that posted it, and the next thread to notice posts another. */
static void unregister(void *core)
{
    LOCK_SCOPE;
    flexsc__core_close(core);
}

static int register_thread(void)
{
    struct flexsc_params params = settings.params;
    static bool has_key;
    uint32_t last;

    if (self.core.control)
        return 0;
    params.pages = 1;
    choose_core(&params, &last);
    int error = flexsc__core_open(&self.core, &params);

    if (error)
        return error;
    arena.pump_cpu = params.nr_cores ? *(int *)(uintptr_t)params.cores : -1;
    has_key = has_key || !pthread_key_create(&exit_key, unregister);
    if (has_key)
        pthread_setspecific(exit_key, &self.core);
    return 0;
}

/* Returns once the pump runs, or has failed to. */
static int post_pump(void)
{
    struct flexsc__core *core = &self.core;
    int error = register_thread();

    if (error)
        return error;
    uint32_t index =
        flexsc__submit(core, &(struct flexsc__call){SYS_ioctl, {arena.fd, FLEXSC_SOCKETS_PUMP}});

    while (LOAD(arena.control->flags) & FLEXSC_PUMP_GONE) {
        int64_t soon = now_ns() + START_POLL_NS;

        error = flexsc__wait(core, 1, &(struct timespec){soon / 1000000000, soon % 1000000000});
        if (error && error != -EINTR && error != -ETIMEDOUT)
            return error;
        /* Any other completion is that of an earlier pump. */
        while (flexsc__ready(core))
            if (flexsc__reap(core) == index)
                return core->entries[index].result == -ESTALE ? -EAGAIN
                                                              : (int)core->entries[index].result;
    }
    return 0;
}

void restart_pump(void)
{
    if (!arena.retired && post_pump())
        retire();
}

static int map_arena(void)
{
    struct flexsc_arena_params params = {
        .slots = settings.slots,
        .ring_bytes = settings.ring_kb << 10,
        .spin_us = settings.params.spin_us,
    };
    long result = arena_call(FLEXSC_SOCKETS_SETUP, (uintptr_t)&params);

    if (!result)
        result = RAW(SYS_mmap, 0, params.map_size, PROT_READ | PROT_WRITE, MAP_SHARED, arena.fd);
    if (result < 0)
        return (int)result;

    static struct descriptor *users[FLEXSC_MAX_SLOTS];
    uint8_t *map = (uint8_t *)result;

    arena.users = memset(users, 0, params.slots * sizeof(void *));
    arena.slots = (struct flexsc_slot *)(map + params.slots_offset);
    arena.dirty = (uint32_t *)(map + params.dirty_offset);
    arena.events = (uint32_t *)(map + params.events_offset);
    arena.rings = map + params.rings_offset;
    arena.ring_bytes = params.ring_bytes;
    arena.queue_mask = params.queue_size - 1;
    arena.control = (struct flexsc_arena_control *)map;
    return 0;
}

static int open_device(void)
{
    long fd = RAW(SYS_openat, AT_FDCWD, FLEXSC_SOCKETS_DEVICE, O_RDWR | O_CLOEXEC);

    /* A daemon that has closed its standard streams expects these numbers back. */
    if (fd >= 0 && fd <= STDERR_FILENO) {
        long low = fd;

        fd = RAW(SYS_fcntl, low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        RAW(SYS_close, low);
    }
    STORE(arena.fd, fd < 0 ? 0 : (int)fd);
    return fd < 0 ? (int)fd : 0;
}

static bool step(const char *what, int error)
{
    if (error)
        cannot_start(what, error);
    return !error;
}

bool open_arena(void)
{
    /* The settings are missing only while other libraries' constructors run. */
    if (arena.control || arena.retired || !settings.slots)
        return arena.control && !arena.retired;
    arena.retired = !(step("open " FLEXSC_SOCKETS_DEVICE, open_device()) &&
                      step("register with FlexSC", register_thread()) &&
                      step("make the rings", map_arena()) && step("post the pump", post_pump()));
    return !arena.retired;
}

/* For the child of a fork, which has the descriptor but no mapping. */
void forget_arena(void)
{
    if (arena.fd)
        RAW(SYS_close, arena.fd);
    if (self.core.control)
        pthread_setspecific(exit_key, NULL);
    flexsc__core_forget(&self.core);
    arena = (struct arena){.retired = arena.retired};
}

void ring_doorbell(uint32_t slot)
{
    if (EXCHANGE(arena.slots[slot].dirty, 1))
        return;
    arena.dirty[arena.dirty_tail++ & arena.queue_mask] = slot;
    /* A full barrier. Pairs with the pump's, between setting the flags and its last look. */
    EXCHANGE(arena.control->dirty_tail, arena.dirty_tail);

    uint32_t flags = LOAD(arena.control->flags);

    if (flags & FLEXSC_PUMP_GONE)
        restart_pump();
    else if (flags & FLEXSC_PUMP_ASLEEP)
        arena_call(FLEXSC_SOCKETS_KICK, 0);
}

void take_events(void)
{
    for (uint32_t tail = LOAD(arena.control->event_tail); arena.event_head != tail;) {
        uint32_t slot = arena.events[arena.event_head++ & arena.queue_mask];

        EXCHANGE(arena.slots[slot].notified, 0);
        if (arena.users[slot])
            queue_if_wanted(arena.users[slot]);
    }
}
