/* SPDX-License-Identifier: MIT */
/* The core: one thread's syscall pages and rings. All else in user space stands on it. */
#ifndef FLEXSC_CORE_H
#define FLEXSC_CORE_H

#include <errno.h>
#include <flexsc.h>
#include <linux/flexsc.h>
#include <string.h>
#include <time.h>

struct flexsc__counts {
    uint64_t posted;
    uint64_t trapped; /* sent back by the kernel, and made again by trapping */
    uint64_t waits;
};

struct flexsc__core {
    struct flexsc_control *control;
    struct flexsc_entry *entries;
    uint32_t *sq, *cq;
    uint32_t sq_mask, cq_mask;
    uint32_t sq_tail, cq_head;
    uint32_t *free; /* a stack, so that the entries in use stay in the cache */
    uint32_t nr_free, nr_entries;
    size_t map_size;
    bool remote;
    uint32_t features; /* those that this registration may use */
    struct flexsc__counts counts;
    struct flexsc__core *next; /* in stats.c's list */
};

struct flexsc__call {
    uint32_t nr;
    uint64_t args[FLEXSC_MAX_ARGS];
};

/* Registers the calling thread. flexsc__configure() makes the request. */
int flexsc__core_open(struct flexsc__core *core, const struct flexsc_params *request);
/* Cancels what is in flight. No call touches user memory afterwards. The counts stay. */
void flexsc__core_close(struct flexsc__core *core);
/* For the child of a fork, which has neither the registration nor the mapping. */
void flexsc__core_forget(struct flexsc__core *core);

/* Traps until `count` completions are ready. The deadline is on CLOCK_MONOTONIC, or NULL. */
int flexsc__wait(struct flexsc__core *core, uint32_t count, const struct timespec *deadline);
/* Makes the entry's call again, by trapping. */
long flexsc__trap(struct flexsc__core *core, const struct flexsc_entry *entry);

static inline void flexsc__push(struct flexsc__core *core, uint32_t word)
{
    core->sq[core->sq_tail++ & core->sq_mask] = word;
    /* Pairs with the acquire in the kernel's flexsc_intake(). */
    __atomic_store_n(&core->control->sq_tail, core->sq_tail, __ATOMIC_RELEASE);
}

/* Its flags stay as they are. */
static inline void flexsc__fill_entry(struct flexsc_entry *entry, uint32_t nr, const uint64_t *args)
{
    entry->nr = nr;
    entry->nargs = FLEXSC_MAX_ARGS;
    entry->status = FLEXSC_STATUS_SUBMITTED;
    /* Word by word, so that the arguments go from registers straight to the entry. */
#pragma GCC unroll 6
    for (int i = 0; i < FLEXSC_MAX_ARGS; i++)
        entry->args[i] = args[i];
}

/* Needs a free entry. Returns its index. */
static inline uint32_t flexsc__fill(struct flexsc__core *core, uint32_t nr, const uint64_t *args)
{
    uint32_t index = core->free[--core->nr_free];

    flexsc__fill_entry(&core->entries[index], nr, args);
    core->counts.posted++;
    return index;
}

static inline uint32_t flexsc__submit(struct flexsc__core *core, const struct flexsc__call *call)
{
    uint32_t index = flexsc__fill(core, call->nr, call->args);

    flexsc__push(core, index);
    return index;
}

/* At most once for each call between two flushes, which is what keeps the ring from overflowing. */
static inline void flexsc__cancel(struct flexsc__core *core, uint32_t index)
{
    flexsc__push(core, index | FLEXSC_SQ_CANCEL);
}

/* Sees to it that what was submitted gets run. Traps only if no core is looking. */
static inline int flexsc__flush(struct flexsc__core *core)
{
    /* Pairs with the fence in the kernel's flexsc_release_core(). */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (!(__atomic_load_n(&core->control->flags, __ATOMIC_RELAXED) & FLEXSC_NEED_WAKEUP))
        return 0;
    return flexsc__wait(core, 0, NULL);
}

/* Whether the kernel has yet to see some of what was submitted. */
static inline bool flexsc__unread(const struct flexsc__core *core)
{
    return __atomic_load_n(&core->control->sq_head, __ATOMIC_RELAXED) != core->sq_tail;
}

static inline uint32_t flexsc__ready(const struct flexsc__core *core)
{
    /* Pairs with the release in the kernel's flexsc_publish(). */
    return __atomic_load_n(&core->control->cq_tail, __ATOMIC_ACQUIRE) - core->cq_head;
}

static inline void flexsc__release(struct flexsc__core *core, uint32_t index)
{
    core->entries[index].status = FLEXSC_STATUS_FREE;
    core->free[core->nr_free++] = index;
}

/* Needs a ready completion. Its entry is free again, and valid until the next submission. */
static inline uint32_t flexsc__reap(struct flexsc__core *core)
{
    uint32_t index = core->cq[core->cq_head++ & core->cq_mask];

    __atomic_store_n(&core->control->cq_head, core->cq_head, __ATOMIC_RELEASE);
    flexsc__release(core, index);
    return index;
}

static inline bool flexsc__must_trap(const struct flexsc_entry *entry)
{
    return (entry->outcome & FLEXSC_OUTCOME_NOT_EXECUTED) && entry->result == -ENOSYS;
}

#endif
