// SPDX-License-Identifier: MIT
/* Posting a thread's call, and running other threads until it completes. */
#include "admission.h"
#include "balance.h"
#include "deadlines.h"
#include "descriptors.h"
#include "entry.h"
#include "home.h"
#include "line.h"
#include "queue.h"
#include "routes.h"
#include "signals.h"
#include "transfers.h"
#include "user/user.h"

enum {
    /* With the user engine, a call stays parked for about a second. */
    OLD_SWEEPS = 40,
};

void harvest(struct carrier *carrier)
{
    struct flexsc__core *core = &carrier->core;
    uint32_t ready = flexsc__ready(core);

    if (ready)
        carrier->jammed = false;
    for (; ready; ready--) {
        uint32_t index = flexsc__reap(core);
        struct flexsc__result result = flexsc__result_at(core, index);
        struct thread *thread = carrier->posters[index];

        core->counts.trapped +=
            (result.outcome & (FLEXSC_OUTCOME_NOT_EXECUTED | FLEXSC_OUTCOME_CANCELLED)) ==
            FLEXSC_OUTCOME_NOT_EXECUTED;
        carrier->posters[index] = NULL;
        if (thread->timed && thread->timer.deadline)
            timer_remove(&thread->timer);
        thread->result = result.value;
        thread->outcome = result.outcome;
        enum state from = thread->state == CANCELLED ? CANCELLED : POSTED;

        /* A feeder's call runs at once, so its thread may still be the running one. */
        change_state(&thread->state, from, unlikely(thread == carrier->current) ? RUNNING : READY);
        if (unlikely(thread == carrier->current) ||
            (unlikely(thread->feeds) && free_feeder(thread)))
            continue;
        if (likely(!carrier->admission.is_limited) || !hold_back(carrier, thread))
            make_ready(carrier, thread);
    }
}

void cancel_call(struct carrier *carrier, struct thread *thread)
{
    if (thread->state != POSTED)
        return;
    change_state(&thread->state, POSTED, CANCELLED);
    flexsc__cancel(&carrier->core, thread->entry);
    carrier->must_flush = true;
}

void heed_alert(struct carrier *carrier)
{
    for (uint32_t index = 0; index < carrier->core.nr_entries; index++)
        if (carrier->posters[index] &&
            (LOAD(carrier->posters[index]->attention) & (SIGNALLED | DISPLACED)))
            cancel_call(carrier, carrier->posters[index]);
    release_alerted(carrier);
}

/* A parked call would never end if its descriptor was closed without the runtime seeing it. */
void end_old_calls(struct carrier *carrier)
{
    for (uint32_t index = 0; index < carrier->core.nr_entries; index++) {
        struct thread *thread = carrier->posters[index];

        if (thread && LOAD(process.sweeps) - thread->posted_in > OLD_SWEEPS)
            cancel_call(carrier, thread);
    }
}

/*
 * Only the kernel knows which calls can be made again at home. The others end in their own time,
 * unless a filter is about to reach the carrier. They are then cut short, as by a stop.
 */
void withdraw_calls(struct carrier *carrier)
{
    bool must_end = LOAD(notice.all_threads) && are_lingering();

    for (uint32_t index = 0; index < carrier->core.nr_entries; index++) {
        struct thread *thread = carrier->posters[index];

        if (thread && (must_end || signalled(thread)))
            cancel_call(carrier, thread);
        else if (thread && thread->state == POSTED)
            flexsc__cancel(&carrier->core, index | FLEXSC_SQ_IF_IDLE);
    }
}

/*
 * Waits for a free entry. A flush frees those whose calls can complete. Returns false if all hold
 * blocked calls, or if the thread has been sent home.
 */
static bool await_entry(struct thread *thread)
{
    while (unlikely(!thread->carrier->core.nr_free)) {
        if (thread->carrier->jammed)
            return false;
        thread->carrier->must_flush = true;
        requeue(thread->carrier, thread);
        if (!thread->carrier)
            return false;
    }
    return true;
}

static __attribute__((noinline)) long unusual_result(struct thread *thread)
{
    unsigned outcome = thread->outcome;

    if ((outcome & FLEXSC_OUTCOME_NOT_EXECUTED) ||
        ((outcome & FLEXSC_OUTCOME_CANCELLED) && !signalled(thread)))
        return NATIVE;
    if (outcome & FLEXSC_OUTCOME_RESTARTABLE)
        return restart_or_fail(thread);
    if (outcome & FLEXSC_OUTCOME_SIGPIPE)
        raise_at_home(thread, SIGPIPE);
    if (outcome & FLEXSC_OUTCOME_SIGXFSZ)
        raise_at_home(thread, SIGXFSZ);
    return thread->result;
}

static inline bool calls_park(void)
{
    return !(settings.params.flags & FLEXSC_REGISTER_NO_PARKING);
}

/*
 * Whether the thread is a feeder. If its calls waited for the batch, it would bring in one request
 * a round, and no two calls of a batch would be alike. So they run at once instead. That pays only
 * where the carrier makes them itself, with no syscall thread to wake.
 */
static inline bool is_feeding(const struct thread *thread, uint32_t nr)
{
    return unlikely(thread->has_woken) && nr == thread->last_posted &&
           (nr == SYS_accept || nr == SYS_accept4 || nr == SYS_recvfrom || nr == SYS_recvmsg) &&
           !thread->carrier->core.remote && calls_park();
}

/*
 * Posts the call of a thread that is on a carrier, and waits for it. The call is cancelled at the
 * deadline. Returns false if no entry can be had.
 */
static inline __attribute__((always_inline)) bool
post_and_wait(struct thread *thread, const struct flexsc__call *call, uint64_t deadline)
{
    if (!await_entry(thread))
        return false;

    struct carrier *carrier = thread->carrier;

    thread->entry = flexsc__submit(&carrier->core, call);
    change_state(&thread->state, RUNNING, POSTED);
    carrier->posters[thread->entry] = thread;
    thread->timed = deadline != NEVER;
    if (deadline != NEVER)
        timer_add(&carrier->timeouts, &thread->timer, deadline);
    if (unlikely(signalled(thread)))
        cancel_call(carrier, thread);
    if (unlikely(thread->feeds)) {
        flexsc__flush(&carrier->core);
        harvest(carrier);
    }
    if (likely(thread->state != RUNNING))
        switch_away(carrier, thread);
    else
        note_backlog(carrier);
    return true;
}

static long unless_restarted(const struct thread *thread, const struct flexsc__call *call,
                             long result)
{
    bool restarts =
        call->nr != SYS_epoll_wait && call->nr != SYS_epoll_pwait && call->nr != SYS_poll;

    return result == -EINTR && signalled(thread) && restarts ? restart_or_fail(thread) : result;
}

static long make_at_home(const struct flexsc__call *call, void *thread)
{
    return make_unless_signalled(call, thread);
}

/* The thread stays inside the runtime, so a signal is held until the call has given up. */
static long go_on_at_home(struct thread *thread, const struct flexsc__call *call, int copy)
{
    size_t done = thread->outcome & FLEXSC__OUTCOME_UNFINISHED ? thread->result : 0;
    struct flexsc__call rest = *call;

    go_home(thread);
    if (copy >= 0)
        rest.args[0] = copy;
    long result = flexsc__finish_call(&rest, done, make_at_home, thread);

    if (copy >= 0)
        RAW(SYS_close, copy);
    return unless_restarted(thread, call, result);
}

/* The engine's descriptors count against the program's limit. */
static long make_room_and_repeat(struct thread *thread)
{
    go_home(thread);
    give_way_for_long("descriptors were short");
    end_carriers();
    return NATIVE;
}

static __attribute__((noinline)) long
post_to_user_engine(struct thread *thread, const struct flexsc__call *call, uint64_t deadline)
{
    const unsigned is_not_over =
        FLEXSC_OUTCOME_NOT_EXECUTED | FLEXSC_OUTCOME_CANCELLED | FLEXSC__OUTCOME_UNFINISHED;
    int fd = flexsc__user_parks_on(call), copy = -1;

    thread->posted_in = LOAD(process.sweeps);
    if (fd >= 0) {
        STORE(thread->waits_on, fd + 1);
        __atomic_add_fetch(waiters_on(fd), 1, __ATOMIC_RELEASE);
    }
    bool was_posted = post_and_wait(thread, call, deadline);

    if (unlikely(LOAD(thread->attention) & DISPLACED) && was_posted &&
        (thread->outcome & is_not_over) && fd >= 0 && call->nr != SYS_poll && deadline == NEVER)
        copy = flexsc__copy_aside(fd);
    if (fd >= 0) {
        STORE(thread->waits_on, 0);
        __atomic_sub_fetch(waiters_on(fd), 1, __ATOMIC_RELEASE);
    }
    if (unlikely(!was_posted))
        return NATIVE;
    if (likely(!thread->outcome))
        return likely(thread->result != -EMFILE) ? thread->result : make_room_and_repeat(thread);
    if (copy >= 0 || (thread->outcome & FLEXSC__OUTCOME_UNFINISHED))
        return go_on_at_home(thread, call, copy);
    if ((thread->outcome & ~FLEXSC_OUTCOME_RESTARTABLE) == FLEXSC_OUTCOME_CANCELLED &&
        deadline == NEVER && !LOAD(thread->attention))
        return unless_restarted(thread, call, wait_as_errand(thread, call));
    return unusual_result(thread);
}

static inline __attribute__((always_inline)) long
post(struct thread *thread, const struct flexsc__call *call, uint64_t deadline)
{
    thread->feeds = is_feeding(thread, call->nr);
    thread->has_woken = false;
    thread->last_posted = call->nr;
    if (unlikely(thread->feeds))
        end_full_wave(thread);
    if (unlikely(!thread->carrier))
        return NATIVE;
    if (thread->carrier->core.user)
        return post_to_user_engine(thread, call, deadline);
    if (!post_and_wait(thread, call, deadline))
        return NATIVE;
    return likely(!thread->outcome) ? thread->result : unusual_result(thread);
}

static __attribute__((noinline)) long post_untimed(struct thread *thread, struct frame *frame)
{
    return post(thread, &frame->call, NEVER);
}

long route_post(struct thread *thread, struct frame *frame)
{
    if (is_on_user_engine() && !flexsc__user_lists(frame->call.nr))
        return NATIVE;
    return get_ready_to_post(thread) ? post_untimed(thread, frame) : NATIVE;
}

/* For calls that never wait, and that run so little code that a trap costs less than a switch. */
long route_brief(struct thread *thread, struct frame *frame)
{
    if (!settings.min_batch)
        return route_post(thread, frame);
    if (!thread->carrier)
        return NATIVE;
    thread->carrier->meter.plain_calls++;
    return make(&frame->call);
}

/*
 * With a timeout, poll() and epoll_wait() would each take a syscall thread. So they are posted
 * without one, which lets them park, and the carrier cancels them at the deadline.
 */
long route_timed_poll(struct thread *thread, struct frame *frame)
{
    if (!get_ready_to_post(thread))
        return NATIVE;

    struct flexsc__call call = frame->call;
    uint64_t *timeout = &call.args[call.nr == SYS_poll ? 2 : 3];
    int ms = (int)*timeout;

    if (ms <= 0)
        return post_untimed(thread, frame);

    uint64_t deadline = clock_now(CLOCK_MONOTONIC) + ms * NS_PER_MS;
    bool parks = calls_park() && (call.nr != SYS_poll || call.args[1] == 1);

    *timeout = parks ? -1 : ms;
    long result = post(thread, &call, parks ? deadline : NEVER);

    if (result != NATIVE)
        return result;
    /* Even with no time left, the call is made once more, to fill in the caller's results. */
    uint64_t now = clock_now(CLOCK_MONOTONIC);

    *timeout = now < deadline ? (deadline - now + NS_PER_MS - 1) / NS_PER_MS : 0;
    return *timeout ? finish_at_home(thread, &call) : make(&call);
}

static bool names_thread_self(const char *path)
{
    for (const char *name = path; *name; name++)
        if (*name == '-' && name - path >= 6 && after_prefix(name - 6, "thread-self"))
            return true;
    return false;
}

/*
 * A posted call would resolve /proc/thread-self to the wrong task, so such a call is made again at
 * home. The path is examined afterwards, so that the kernel is the one to find a bad pointer.
 */
long route_post_path(struct thread *thread, struct frame *frame)
{
    uint32_t nr = frame->call.nr;
    uint64_t path = frame->call.args[nr != SYS_readlink];
    long result = route_post(thread, frame);

    if (result < 0 || !path || likely(!names_thread_self((const char *)path)))
        return result;
    if (nr == SYS_openat)
        RAW(SYS_close, result);
    return NATIVE;
}
