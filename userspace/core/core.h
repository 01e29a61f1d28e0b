/* SPDX-License-Identifier: MIT */
/*
 * The core: one thread's syscall pages and rings. It is not a CPU. All the libraries are built on
 * it, and name a call in flight by the index of its entry. The other side of the rings is served by
 * an engine: the kernel, or the user engine.
 */
#ifndef FLEXSC_CORE_H
#define FLEXSC_CORE_H

#include <errno.h>
#include <flexsc.h>
#include <linux/flexsc.h>
#include <string.h>
#include <time.h>

#include "trace.h"

/*
 * Marks the fields that lead to shared memory. The compiler warns if they are used outside the core
 * and the tests of its engines.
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
    uint64_t trapped; /* calls that the engine sent back, and that were then made by trapping */
    uint64_t waits;
};

/*
 * The doorbell: what another task needs in order to wake a core's owner from flexsc__wait(). It
 * stays safe to use after the core has been closed.
 */
struct flexsc__doorbell {
    pid_t owner;
    bool is_users;           /* the core runs on the user engine */
    int state, epoll, event; /* for the user engine; see user/doorbell.c */
};

/*
 * An outcome that only the user engine gives, and only to a carrier: the transfer is incomplete.
 * The result counts the bytes that were moved, and the caller has to move the rest.
 */
#define FLEXSC__OUTCOME_UNFINISHED (1U << 7)

struct flexsc__core {
    FLEXSC__PRIVATE struct flexsc_control *control;
    FLEXSC__PRIVATE struct flexsc_entry *entries;
    FLEXSC__PRIVATE uint32_t *sq, *cq;
    FLEXSC__PRIVATE uint32_t sq_mask, cq_mask, sq_tail, cq_head, buffers_tail;
    /* The indices of the free entries. It is a stack, so that the same few stay in the cache. */
    FLEXSC__PRIVATE uint32_t *free;
    FLEXSC__PRIVATE size_t map_size;
    uint32_t nr_free, nr_entries; /* both are 0 unless the core is open */
    bool remote;
    uint32_t features; /* the FLEXSC_FEATURE_* bits that this registration may use */
    struct flexsc__counts counts;
    struct flexsc__user *user; /* NULL on the kernel's engine */
    struct flexsc__doorbell doorbell;
    int descriptor; /* for flexsc__descriptor() on the kernel's engine, or -1 */
};

struct flexsc__call {
    uint32_t nr;
    uint64_t args[FLEXSC_MAX_ARGS];
};

struct flexsc__result {
    long value;
    unsigned outcome;
};

/* Registers the calling thread with the kernel. `request` comes from flexsc__configure(). */
int flexsc__core_open(struct flexsc__core *core, const struct flexsc_params *request);
/* Opens a core on the user engine. The engine points back to `core`, which must not move. */
int flexsc__core_open_user(struct flexsc__core *core, const struct flexsc_params *request);
/* Adds free entries, up to `pages` in all. The calls in flight go on, and keep their indices. */
int flexsc__core_grow(struct flexsc__core *core, uint32_t pages);
/*
 * Cancels the calls in flight, and passes to `put` each buffer that was offered and has not come
 * back in a reaped call. `nr_offered` is the number of those buffers.
 */
void flexsc__core_stop(struct flexsc__core *core, uint32_t nr_offered,
                       void (*put)(void *buffer, void *data), void *data);
/*
 * Cancels the calls in flight, and unmaps the rings. No call touches user memory afterwards.
 * `counts` keeps its values.
 */
void flexsc__core_close(struct flexsc__core *core);
/* Frees the core's state in the child of a fork, which has no registration to end. */
void flexsc__core_forget(struct flexsc__core *core);

/* Waits until `count` completions are ready. The deadline is on CLOCK_MONOTONIC, or NULL. */
int flexsc__wait(struct flexsc__core *core, uint32_t count, const struct timespec *deadline);
/* Makes a call that was sent back, by trapping. */
long flexsc__trap(struct flexsc__core *core, const struct flexsc__call *call);

/*
 * Prepares to end the owner's current wait, or else its next. Any task may call this. If it returns
 * true, the caller must make `call` to deliver the wake-up.
 */
bool flexsc__prepare_wake(struct flexsc__core *core, struct flexsc__call *call);
/* Returns a descriptor that is readable while a wait would find something. The core closes it. */
int flexsc__descriptor(struct flexsc__core *core);
/* Lets the user engine resume parked calls. Call it when that descriptor is readable, then reap. */
void flexsc__catch_up(struct flexsc__core *core);

/* FLEXSC_WAIT_COMPARE and FLEXSC_WAIT_NOTICE, which only the kernel's engine has. */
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
    /* Copying word by word lets the arguments go from registers straight to the entry. */
#pragma GCC unroll 6
    for (int i = 0; i < FLEXSC_MAX_ARGS; i++)
        entry->args[i] = args[i];
}

/* Fills a free entry, which must exist, and returns its index. The call is not yet submitted. */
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
 * Submits a chain, and stores each entry's index in its step. There must be a free entry for each.
 * Until a step here forwards a result, FLEXSC_STEP_TAKE is ignored: the caller must already have
 * put any result from an earlier part of the chain in the arguments.
 */
static inline void flexsc__submit_chain(struct flexsc__core *core, struct flexsc_step *steps,
                                        uint32_t count)
{
    /* With local copies, the compiler need not reload these after each store to an entry. */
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
    /* One store publishes the whole chain, so that a remote core never sees half of it. */
    __atomic_store_n(&core->control->sq_tail, core->sq_tail, __ATOMIC_RELEASE);
}

/* Offers a buffer to FLEXSC_ENTRY_PICK_BUFFER calls. At most FLEXSC_NR_BUFFERS may be on offer. */
static inline void flexsc__offer_buffer(struct flexsc__core *core, void *buffer)
{
    core->control->buffers[core->buffers_tail++ % FLEXSC_NR_BUFFERS] = (uintptr_t)buffer;
    /* Pairs with the acquire in the kernel's flexsc_pick_buffer(). */
    __atomic_store_n(&core->control->buffers_tail, core->buffers_tail, __ATOMIC_RELEASE);
}

/* Cancel each call at most once between two flushes, or the submission ring could overflow. */
static inline void flexsc__cancel(struct flexsc__core *core, uint32_t index)
{
    flexsc__push(core, index | FLEXSC_SQ_CANCEL);
}

/* Makes sure that the submitted calls get run. It traps only if no CPU is polling the ring. */
static inline int flexsc__flush(struct flexsc__core *core)
{
    /* Pairs with the fence in the kernel's flexsc_release_core(). */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (!(__atomic_load_n(&core->control->flags, __ATOMIC_RELAXED) & FLEXSC_NEED_WAKEUP))
        return 0;
    return flexsc__wait(core, 0, NULL);
}

/* Whether the engine has yet to read some of what was submitted. */
static inline bool flexsc__unread(const struct flexsc__core *core)
{
    return __atomic_load_n(&core->control->sq_head, __ATOMIC_RELAXED) != core->sq_tail;
}

static inline uint32_t flexsc__ready(const struct flexsc__core *core)
{
    /* Pairs with the release in the kernel's flexsc_publish(). */
    return __atomic_load_n(&core->control->cq_tail, __ATOMIC_ACQUIRE) - core->cq_head;
}

/* Frees an entry. Call it for each later entry of a chain, once the first has been reaped. */
static inline void flexsc__release(struct flexsc__core *core, uint32_t index)
{
    if (__builtin_expect(flexsc__tracing, 0))
        flexsc__trace_entry(&core->entries[index]);
    core->entries[index].status = FLEXSC_STATUS_FREE;
    core->free[core->nr_free++] = index;
}

/*
 * Takes the next completion, which must be ready, and returns the index of its entry. The entry is
 * free again, but can be read until the next submission.
 */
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

/* Returns the call in an entry. If the call picked a buffer, that is its second argument. */
static inline struct flexsc__call flexsc__call_at(const struct flexsc__core *core, uint32_t index)
{
    struct flexsc__call call = {.nr = core->entries[index].nr};

#pragma GCC unroll 6
    for (int i = 0; i < FLEXSC_MAX_ARGS; i++)
        call.args[i] = core->entries[index].args[i];
    return call;
}

/* Whether the next step of the entry's chain was submitted together with it. */
static inline bool flexsc__is_linked(const struct flexsc__core *core, uint32_t index)
{
    return core->entries[index].flags & FLEXSC_ENTRY_LINK;
}

#pragma GCC diagnostic pop

#endif
