/* SPDX-License-Identifier: MIT */
/*
 * The core: one thread's syscall pages and rings. All else in user space stands on it, and names a
 * call in flight by the index of its entry. Behind the rings is the kernel, or the user engine.
 */
#ifndef FLEXSC_CORE_H
#define FLEXSC_CORE_H

#include <errno.h>
#include <flexsc.h>
#include <linux/flexsc.h>
#include <string.h>
#include <time.h>

#include "trace.h"

/* The compiler keeps all but the core, and the tests of its engines, away from the shared memory.
 */
#ifdef FLEXSC_INSIDE_CORE
#define FLEXSC__PRIVATE
#else
#define FLEXSC__PRIVATE __attribute__((deprecated("only the core may touch this")))
#endif
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

struct flexsc__counts {
    uint64_t posted;
    uint64_t trapped; /* sent back by the kernel, and made again by trapping */
    uint64_t waits;
};

/* How other tasks reach a core's owner. They may use it even after the core has been closed. */
struct flexsc__bell {
    pid_t owner;
    bool is_users;
    int state, epoll, event; /* for the user engine */
};

/* With the user engine, for a carrier: the result counts bytes, and the rest is yet to be moved. */
#define FLEXSC__OUTCOME_UNFINISHED (1U << 7)

struct flexsc__core {
    FLEXSC__PRIVATE struct flexsc_control *control;
    FLEXSC__PRIVATE struct flexsc_entry *entries;
    FLEXSC__PRIVATE uint32_t *sq, *cq;
    FLEXSC__PRIVATE uint32_t sq_mask, cq_mask, sq_tail, cq_head, buffers_tail;
    /* A stack, so that the entries in use stay in the cache. */
    FLEXSC__PRIVATE uint32_t *free;
    FLEXSC__PRIVATE size_t map_size;
    uint32_t nr_free, nr_entries; /* both are 0 unless it is open */
    bool remote;
    uint32_t features; /* those that this registration may use */
    struct flexsc__counts counts;
    struct flexsc__user *user; /* NULL on the kernel's engine */
    struct flexsc__bell bell;
    int descriptor; /* the kernel's, or -1 */
};

struct flexsc__call {
    uint32_t nr;
    uint64_t args[FLEXSC_MAX_ARGS];
};

struct flexsc__result {
    long value;
    unsigned outcome;
};

/* Registers the calling thread. flexsc__configure() makes the request. */
int flexsc__core_open(struct flexsc__core *core, const struct flexsc_params *request);
/* The same on the user engine. The core must then stay where it is. */
int flexsc__core_open_user(struct flexsc__core *core, const struct flexsc_params *request);
/* Adds free entries, up to `pages` in all. The calls in flight go on, and keep their indices. */
int flexsc__core_grow(struct flexsc__core *core, uint32_t pages);
/* Cancels what is in flight, and passes `put` each offered buffer that no reaped call has. */
void flexsc__core_stop(struct flexsc__core *core, uint32_t nr_offered,
                       void (*put)(void *buffer, void *data), void *data);
/* Cancels what is in flight. No call touches user memory afterwards. The counts stay. */
void flexsc__core_close(struct flexsc__core *core);
/* For the child of a fork, which has neither the registration nor the mapping. */
void flexsc__core_forget(struct flexsc__core *core);

/* Traps until `count` completions are ready. The deadline is on CLOCK_MONOTONIC, or NULL. */
int flexsc__wait(struct flexsc__core *core, uint32_t count, const struct timespec *deadline);
/* Makes a call that was sent back, by trapping. */
long flexsc__trap(struct flexsc__core *core, const struct flexsc__call *call);

/* Any task may end the owner's current wait, or else its next. If this is true, `call` does it. */
bool flexsc__prepare_wake(struct flexsc__core *core, struct flexsc__call *call);
/* It is readable while a wait would find something, and is closed with the core. */
int flexsc__descriptor(struct flexsc__core *core);
/* For a thread that has found that descriptor readable, before it reaps. */
void flexsc__catch_up(struct flexsc__core *core);

/* These are requests that only the kernel's engine has. */
long flexsc__compare_with(pid_t thread);
int flexsc__set_notice(struct flexsc_notice *notice);

static inline void flexsc__push(struct flexsc__core *core, uint32_t word)
{
    core->sq[core->sq_tail++ & core->sq_mask] = word;
    /* Pairs with the acquire in the kernel's flexsc_intake(). */
    __atomic_store_n(&core->control->sq_tail, core->sq_tail, __ATOMIC_RELEASE);
}

static inline void flexsc__fill_entry(struct flexsc_entry *entry, uint32_t nr, const uint64_t *args,
                                      unsigned flags)
{
    entry->nr = nr;
    entry->nargs = FLEXSC_MAX_ARGS;
    entry->status = FLEXSC_STATUS_SUBMITTED;
    entry->flags = flags;
    entry->outcome = 0;
    /* Word by word, so that the arguments go from registers straight to the entry. */
#pragma GCC unroll 6
    for (int i = 0; i < FLEXSC_MAX_ARGS; i++)
        entry->args[i] = args[i];
}

/* Needs a free entry. Returns its index. */
static inline uint32_t flexsc__fill(struct flexsc__core *core, const struct flexsc__call *call,
                                    unsigned flags)
{
    uint32_t index = core->free[--core->nr_free];

    flexsc__fill_entry(&core->entries[index], call->nr, call->args, flags);
    core->counts.posted++;
    return index;
}

static inline uint32_t flexsc__submit_with(struct flexsc__core *core,
                                           const struct flexsc__call *call, unsigned flags)
{
    uint32_t index = flexsc__fill(core, call, flags);

    flexsc__push(core, index);
    return index;
}

static inline uint32_t flexsc__submit(struct flexsc__core *core, const struct flexsc__call *call)
{
    return flexsc__submit_with(core, call, 0);
}

/*
 * Needs a free entry for each step, and leaves its index in the step. Up to the first step that
 * forwards, any result that a step takes has to be in its arguments already.
 */
static inline void flexsc__submit_chain(struct flexsc__core *core, struct flexsc_step *steps,
                                        uint32_t count)
{
    /* These are locals, since any store to an entry might otherwise have changed them. */
    struct flexsc_entry *entries = core->entries, *entry;
    uint32_t *free = core->free + core->nr_free, *sq = core->sq;
    uint32_t tail = core->sq_tail, mask = core->sq_mask;
    unsigned kept = FLEXSC_ENTRY_DONT_WAIT | FLEXSC_ENTRY_FORWARD;
    struct flexsc_step *step = steps;

    core->nr_free -= count;
    core->sq_tail += count;
    core->counts.posted += count;
    do {
        uint32_t index = *--free;
        unsigned flags = step->flags;

        entry = &entries[index];
        sq[tail++ & mask] = step->entry_ = index;
        flexsc__fill_entry(entry, step->nr, (const uint64_t *)step->args,
                           (flags & kept) | FLEXSC_ENTRY_LINK);
        if (flags & FLEXSC_ENTRY_FORWARD)
            kept = UINT8_MAX;
    } while (++step < steps + count);
    entry->flags &= ~FLEXSC_ENTRY_LINK;
    /* This is one store, or a remote core could see half a chain. */
    __atomic_store_n(&core->control->sq_tail, core->sq_tail, __ATOMIC_RELEASE);
}

/* For calls with FLEXSC_ENTRY_PICK_BUFFER. At most FLEXSC_NR_BUFFERS may be on offer. */
static inline void flexsc__offer_buffer(struct flexsc__core *core, void *buffer)
{
    core->control->buffers[core->buffers_tail++ % FLEXSC_NR_BUFFERS] = (uintptr_t)buffer;
    /* Pairs with the acquire in the kernel's flexsc_pick_buffer(). */
    __atomic_store_n(&core->control->buffers_tail, core->buffers_tail, __ATOMIC_RELEASE);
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

/* For the later entries of a chain whose first has been reaped. */
static inline void flexsc__release(struct flexsc__core *core, uint32_t index)
{
    if (__builtin_expect(flexsc__tracing, 0))
        flexsc__trace_entry(&core->entries[index]);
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

static inline struct flexsc__result flexsc__result_at(const struct flexsc__core *core,
                                                      uint32_t index)
{
    return (struct flexsc__result){core->entries[index].result, core->entries[index].outcome};
}

/* If the call picked a buffer, that is its second argument. */
static inline struct flexsc__call flexsc__call_at(const struct flexsc__core *core, uint32_t index)
{
    struct flexsc__call call = {.nr = core->entries[index].nr};

#pragma GCC unroll 6
    for (int i = 0; i < FLEXSC_MAX_ARGS; i++)
        call.args[i] = core->entries[index].args[i];
    return call;
}

/* Whether the next step of its chain was submitted with it. */
static inline bool flexsc__is_linked(const struct flexsc__core *core, uint32_t index)
{
    return core->entries[index].flags & FLEXSC_ENTRY_LINK;
}

#pragma GCC diagnostic pop

#endif
