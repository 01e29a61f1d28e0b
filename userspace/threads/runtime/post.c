// SPDX-License-Identifier: MIT
/* Posting a thread's call, and running other threads until it completes. */
#include <fcntl.h>

#include "runtime.h"

enum {
    /* Requests that start together, and so go through the same code together. */
    WAVE = 16
};

void harvest(struct carrier *carrier)
{
    struct flexsc__core *core = &carrier->core;
    uint32_t ready = flexsc__ready(core);

    if (!ready)
        return;
    carrier->jammed = false;

    /* The lock keeps a thread from being stolen, and so from exiting, while this touches it. */
    lock(&carrier->lock);
    for (; ready; ready--) {
        uint32_t index = flexsc__reap(core);
        const struct flexsc_entry *entry = &core->entries[index];
        struct thread *thread = carrier->posters[index];

        core->counts.trapped +=
            (entry->outcome & (FLEXSC_OUTCOME_NOT_EXECUTED | FLEXSC_OUTCOME_CANCELLED)) ==
            FLEXSC_OUTCOME_NOT_EXECUTED;
        if (unlikely(!thread))
            continue;
        thread->result = entry->result;
        thread->outcome = entry->outcome;
        thread->posted = false;
        unpark_locked(thread);
    }
    unlock(&carrier->lock);
}

/*
 * The kernel retires syscall threads with an outdated identity when it next needs them. times() has
 * no effect, and is not one of the calls that the carrier would run itself.
 */
void post_nothing(struct carrier *carrier)
{
    if (!carrier->core.nr_free)
        return;
    carrier->posters[flexsc__submit(&carrier->core, &(struct flexsc__call){.nr = SYS_times})] =
        NULL;
    carrier->must_flush = true;
}

/* Returns false if every entry is blocked. One that is merely taken comes back after a flush. */
static bool await_entry(struct thread *thread)
{
    while (unlikely(!thread->carrier->core.nr_free)) {
        if (thread->carrier->jammed)
            return false;
        thread->carrier->must_flush = true;
        requeue(thread);
    }
    return true;
}

static __attribute__((noinline)) long unusual_result(struct thread *thread)
{
    unsigned outcome = thread->outcome;

    if (outcome & FLEXSC_OUTCOME_NOT_EXECUTED)
        return NATIVE;
    if (outcome & FLEXSC_OUTCOME_RESTARTABLE)
        return restart_or_fail(thread);
    if (outcome & FLEXSC_OUTCOME_SIGPIPE)
        raise_at_home(thread, SIGPIPE);
    if (outcome & FLEXSC_OUTCOME_SIGXFSZ)
        raise_at_home(thread, SIGXFSZ);
    return thread->result;
}

/*
 * A thread that takes in work and wakes another for each piece would admit one piece a round, and
 * no two calls of a batch would be alike. Its calls run at once instead, a wave at a time. That
 * pays only where the carrier makes them itself, with no syscall thread to wake.
 */
static inline bool runs_ahead(struct thread *thread, uint32_t nr)
{
    bool again = thread->has_woken && nr == thread->last_posted;

    thread->has_woken = false;
    thread->last_posted = nr;
    if (likely(!again) || thread->carrier->core.remote ||
        (settings.params.flags & FLEXSC_REGISTER_NO_PARKING))
        return false;
    return (nr == SYS_accept || nr == SYS_accept4 || nr == SYS_recvfrom || nr == SYS_recvmsg) &&
           ++thread->handed_out % WAVE;
}

long route_post(struct thread *thread, struct frame *frame)
{
    if (!get_on_carrier(thread) || !await_entry(thread))
        return NATIVE;

    struct carrier *carrier = thread->carrier;
    uint32_t index = flexsc__submit(&carrier->core, &frame->call);
    bool cancelled = false;

    carrier->posters[index] = thread;
    thread->posted = true;
    if (runs_ahead(thread, frame->call.nr)) {
        flexsc__flush(&carrier->core);
        harvest(carrier);
    }
    do {
        if (unlikely(signalled(thread)) && !cancelled) {
            flexsc__cancel(&carrier->core, index);
            carrier->must_flush = cancelled = true;
        }
        park(thread, NEVER);
    } while (unlikely(thread->posted));

    return likely(!thread->outcome) ? thread->result : unusual_result(thread);
}

static bool starts_with(const char *text, const char *prefix)
{
    while (*prefix && *text == *prefix)
        text++, prefix++;
    return !*prefix;
}

/*
 * To a syscall thread, /proc/thread-self is itself. Such a call is made again, at home. Looking
 * afterwards lets the kernel be the one to find a bad pointer.
 */
long route_post_path(struct thread *thread, struct frame *frame)
{
    uint32_t nr = frame->call.nr;
    uint64_t path = frame->call.args[nr != SYS_readlink];
    long result = route_post(thread, frame);

    if (result < 0 || !path || likely(!starts_with((const char *)path, "/proc/thread-self")))
        return result;
    if (nr == SYS_openat)
        RAW(SYS_close, result);
    return NATIVE;
}
