// SPDX-License-Identifier: MIT
/* Creating a user engine, running its turns, and destroying it. */
#include "engine.h"

#include <sys/prctl.h>

enum {
    PAGE = 4096,
    /* While new calls keep completing at once, epoll is polled only once in this many turns. */
    MAX_TURNS_WITHOUT_POLL = 32,
};

struct flexsc__counters *flexsc__counters;

bool flexsc__user_survives_filters(void)
{
    static const struct flexsc__trial needed[] = {
        {SYS_epoll_create1, -1},
        {SYS_epoll_ctl, -1},
        {SYS_epoll_wait, -1},
        {SYS_eventfd2, -1},
        {SYS_fcntl, -1},
        {SYS_fstat, -1},
        {SYS_getsockopt, -1},
        {SYS_poll, -1},
        {SYS_recvfrom, -1},
        {SYS_recvmsg, -1},
        {SYS_sendto, -1},
        {SYS_sendmsg, -1},
        {SYS_readv, -1},
        {SYS_writev, -1},
        {SYS_futex, -1},
        {SYS_prlimit64, -1},
        {SYS_rt_sigaction, -1},
        {SYS_rt_sigtimedwait, -1},
        {SYS_rt_tgsigqueueinfo, -1},
        {SYS_gettid, -1},
        {SYS_getpid, -1},
    };
    static const struct flexsc__trial optional[] = {
        {SYS_epoll_pwait2, -1}, {SYS_openat2, -1},       {SYS_preadv2, -1},
        {SYS_pwritev2, -1},     {SYS_fstatfs, -1},       {SYS_getrusage, -1},
        {SYS_timer_create, -1}, {SYS_timer_settime, -1}, {SYS_prctl, PR_SET_NAME},
    };

    /* If no child can be made to try the calls, they are assumed to be allowed. */
    flexsc__try_calls(needed, sizeof(needed) / sizeof(*needed));
    flexsc__try_calls(optional, sizeof(optional) / sizeof(*optional));
    for (size_t i = 0; i < sizeof(needed) / sizeof(*needed); i++)
        if (flexsc__is_forbidden(needed[i].nr))
            return false;
    return true;
}

/* Jobs point to each other and cannot move, so this allocates the most that there can be. */
int flexsc__user_create(struct flexsc__core *core, unsigned flags, uint32_t pages)
{
    bool is_carrier = flags & FLEXSC_REGISTER_CARRIER;
    size_t jobs_size =
        sizeof(struct job) * FLEXSC_ENTRIES_PER_PAGE * (is_carrier ? pages : FLEXSC_MAX_PAGES);
    struct flexsc__user *user = flexsc__allocate(sizeof(*user) + jobs_size);

    if (!user)
        return -ENOMEM;
    user->core = core;
    user->jobs = (struct job *)(user + 1);
    user->jobs_size = jobs_size;
    user->is_carrier = is_carrier;
    core->user = user;
    return 0;
}

static uint32_t power_of_two(uint32_t least)
{
    return 1U << (32 - __builtin_clz(least - 1));
}

static void copy_words(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size / sizeof(uint64_t); i++)
        ((volatile uint64_t *)to)[i] = ((const uint64_t *)from)[i];
}

static void take_over(const struct flexsc__core *core, const struct flexsc_params *params)
{
    char *map = (char *)params->map_addr;
    uint32_t *sq = (uint32_t *)(map + params->sq_offset);
    uint32_t *cq = (uint32_t *)(map + params->cq_offset);

    copy_words(map, core->control, sizeof(*core->control));
    copy_words(map + params->entries_offset, core->entries,
               core->nr_entries * sizeof(*core->entries));
    for (uint32_t i = core->user->sq_head; i != core->sq_tail; i++)
        sq[i & (params->sq_size - 1)] = core->sq[i & core->sq_mask];
    for (uint32_t i = core->cq_head; i != core->user->cq_tail; i++)
        cq[i & (params->cq_size - 1)] = core->cq[i & core->cq_mask];
}

int flexsc__user_map(struct flexsc__core *core, struct flexsc_params *params)
{
    uint32_t nr_entries = params->pages * FLEXSC_ENTRIES_PER_PAGE;

    if (nr_entries <= core->nr_entries || nr_entries * sizeof(struct job) > core->user->jobs_size)
        return -EINVAL;
    params->cq_size = power_of_two(nr_entries);
    params->sq_size = 2 * params->cq_size;
    params->entries_offset = PAGE;
    params->sq_offset = PAGE + nr_entries * sizeof(struct flexsc_entry);
    params->cq_offset = params->sq_offset + params->sq_size * sizeof(uint32_t);
    params->map_size = params->cq_offset + params->cq_size * sizeof(uint32_t);

    struct flexsc_control *control = flexsc__allocate(params->map_size);

    if (!control)
        return -ENOMEM;
    params->map_addr = (uintptr_t)control;
    control->flags = FLEXSC_NEED_WAKEUP;
    control->features = FLEXSC_FEATURE_CHAINS | FLEXSC_FEATURE_BUFFERS;
    if (core->nr_entries)
        take_over(core, params);
    return 0;
}

/* Returns whether anything had been submitted. */
static bool run_what_can(struct flexsc__user *user)
{
    bool took = false;

    if (user->nr_helped)
        flexsc__collect_helpers(user);
    flexsc__run_jobs(user);
    for (; flexsc__take_in(user); took = true)
        flexsc__run_jobs(user);
    /*
     * The guard timer's signal would interrupt a loop's own calls. A carrier's threads make none
     * that it could disturb, so a carrier stops the timer later.
     */
    if (user->is_guarded && !user->is_carrier)
        flexsc__lower_guard(user);
    if ((uint32_t)user->highest_fd >= user->nr_watches)
        flexsc__grow_watches(user);
    return took;
}

static bool has_presumed(const struct flexsc__user *user)
{
    return user->presumed[0] || user->presumed[1];
}

static uint64_t time_to_sleep(const struct flexsc__user *user, uint64_t now, uint64_t deadline)
{
    if (has_presumed(user) && user->next_audit < deadline)
        deadline = user->next_audit;
    if (user->nr_helped && now + HELPED_SLEEP_NS < deadline)
        deadline = now + HELPED_SLEEP_NS;
    if (user->kinds_queued || deadline <= now)
        return 0;
    return deadline == NEVER ? NEVER : deadline - now;
}

/* Looks for events, and sleeps for them until the deadline. Returns as flexsc__gather() does. */
static int look_around(struct flexsc__user *user, uint64_t deadline)
{
    bool needs_time = has_presumed(user) || user->nr_cancelling ||
                      (deadline && (deadline != NEVER || user->nr_helped));
    uint64_t now = needs_time ? clock_now(CLOCK_MONOTONIC) : 0;

    if (has_presumed(user) && now >= user->next_audit)
        flexsc__audit(user, now);
    if (user->nr_cancelling && now >= user->next_interruption) {
        flexsc__repeat_interruptions(user);
        user->next_interruption = now + HELPED_SLEEP_NS;
    }
    user->turns_since_poll = 0;
    if (user->is_guarded)
        flexsc__lower_guard(user);
    flexsc__admit(user);
    int status = flexsc__gather(user, time_to_sleep(user, now, deadline));

    run_what_can(user);
    return status;
}

static int take_turn(struct flexsc__user *user, uint32_t count, uint64_t deadline)
{
    const struct flexsc__core *core = user->core;

    user->is_checked = false;
    /* One batch is served to its end before the next begins, so its data stays in the cache. */
    if (run_what_can(user) && flexsc__ready(core) >= (count ?: 1) && !user->is_watched &&
        ++user->turns_since_poll < MAX_TURNS_WITHOUT_POLL)
        return 0;

    for (;;) {
        int status = look_around(user, flexsc__ready(core) >= count ? 0 : deadline);

        if (status > 0 || flexsc__ready(core) >= count)
            return 0;
        if (status < 0)
            return status;
        if (deadline != NEVER && clock_now(CLOCK_MONOTONIC) >= deadline)
            return -ETIMEDOUT;
    }
}

int flexsc__user_wait(struct flexsc__core *core, uint32_t count, const struct timespec *deadline)
{
    struct flexsc__user *user = core->user;

    COUNT(waits);
    int error = take_turn(user, count, deadline ? to_ns(deadline) : NEVER);

    /* A loop that only flushes may block in other code next, so all its receives begin now. */
    while (user->outside && !user->is_carrier && (!count || user->is_watched))
        look_around(user, 0);
    if (user->is_watched)
        flexsc__leave_doorbell_armed(user, flexsc__ready(core));
    return error;
}

void flexsc__user_catch_up(struct flexsc__core *core)
{
    if (!core->user->is_watched)
        return;
    take_turn(core->user, 0, NEVER);
    flexsc__leave_doorbell_armed(core->user, core->user->outside);
}

int flexsc__user_descriptor(struct flexsc__core *core)
{
    struct flexsc__user *user = core->user;

    user->is_checked = false;
    if (!flexsc__have_epoll(user))
        return -EMFILE;
    if (!user->is_watched) {
        user->is_watched = true;
        /* The other loop would not wake for an audit, so both lists are audited now. */
        flexsc__audit(user, 0);
        flexsc__audit(user, 0);
        flexsc__leave_doorbell_armed(user, flexsc__ready(core) || user->kinds_queued);
    }
    return core->doorbell.epoll;
}

uint32_t flexsc__user_attempts(const struct flexsc__core *core)
{
    return __atomic_load_n(&core->user->attempts, __ATOMIC_ACQUIRE);
}

/*
 * The parked calls are cancelled first, since a cancellation that is read from the ring would use
 * the owner's epoll descriptor.
 */
void flexsc__user_abandon(struct flexsc__core *core)
{
    flexsc__cancel_all(core->user);
    while (flexsc__take_in(core->user))
        continue;
    flexsc__cancel_all(core->user);
}

void flexsc__user_stop(struct flexsc__core *core)
{
    flexsc__user_abandon(core);
    flexsc__end_helpers(core->user);
    if (core->user->has_timer)
        RAW(SYS_timer_delete, core->user->timer);
    core->user->has_timer = false;
}

void flexsc__user_destroy(struct flexsc__core *core)
{
    struct flexsc__user *user = core->user;

    flexsc__close_doorbell(&core->doorbell);
    flexsc__free_helpers(user);
    flexsc__free_watches(user);
    RAW(SYS_munmap, user, sizeof(*user) + user->jobs_size);
}
