// SPDX-License-Identifier: MIT
/*
 * How the owner sleeps, and how another task wakes it, which is called ringing the doorbell. The
 * owner sleeps in epoll while calls are parked, and otherwise on a futex, so an engine that parks
 * nothing has no descriptors.
 *
 * The engine's two descriptors are the epoll and an eventfd. The program may close or replace them,
 * so they are never read or written, and are checked before use. The eventfd is always writable,
 * and a wake-up is an EPOLL_CTL_MOD that makes epoll report it again. That fails and does no harm
 * if either number has come to mean another file.
 */
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/eventfd.h>

#include "descriptors.h"
#include "engine.h"
#include "tasks.h"

/* doorbell.state */
enum {
    AWAKE,
    RUNG,
    ON_FUTEX,
    IN_EPOLL
};

#define DOORBELL_DATA UINT64_MAX
/* A futex wait always gets a timeout, since Linux would restart one without it after a signal. */
#define LONGEST_SLEEP_NS (3600 * NS_PER_S)

static const struct epoll_event ringing = {EPOLLOUT | EPOLLET, {.u64 = DOORBELL_DATA}};

bool flexsc__user_prepare_wake(struct flexsc__doorbell *doorbell, struct flexsc__call *call)
{
    int state = __atomic_exchange_n(&doorbell->state, RUNG, __ATOMIC_SEQ_CST);

    call->nr = state == ON_FUTEX ? SYS_futex : SYS_epoll_ctl;
    call->args[0] = state == ON_FUTEX ? (uintptr_t)&doorbell->state : (uint64_t)doorbell->epoll;
    call->args[1] = state == ON_FUTEX ? FUTEX_WAKE_PRIVATE : EPOLL_CTL_MOD;
    call->args[2] = state == ON_FUTEX ? 1 : doorbell->event;
    call->args[3] = (uintptr_t)&ringing;
    return state == ON_FUTEX || state == IN_EPOLL;
}

/*
 * Moves a new descriptor aside, and marks it as this engine's by setting its file's owner and
 * signal. The file lacks O_ASYNC, so the signal is never sent.
 */
static int mark(const struct flexsc__doorbell *doorbell, long fd)
{
    int aside = flexsc__move_aside((int)fd);

    if (aside < 0)
        return -1;
    RAW(SYS_fcntl, aside, F_SETSIG, FLEXSC__SIGNAL);
    RAW(SYS_fcntl, aside, F_SETOWN_EX, (&(struct f_owner_ex){F_OWNER_TID, doorbell->owner}));
    return aside;
}

static bool is_ours(const struct flexsc__doorbell *doorbell, int fd)
{
    struct f_owner_ex owner;

    return fd >= 0 && !RAW(SYS_fcntl, fd, F_GETOWN_EX, &owner) && owner.pid == doorbell->owner;
}

/*
 * This checks only the signal that mark() set, since the owning thread may have exited. No other
 * engine in the child can have taken the number yet.
 */
void flexsc__user_close_inherited(const struct flexsc__doorbell *doorbell)
{
    for (int i = 0, fd = doorbell->epoll; i < 2; i++, fd = doorbell->event)
        if (fd >= 0 && RAW(SYS_fcntl, fd, F_GETSIG) == FLEXSC__SIGNAL)
            RAW(SYS_close, fd);
}

void flexsc__close_doorbell(struct flexsc__doorbell *doorbell)
{
    if (doorbell->owner != RAW(SYS_gettid)) {
        flexsc__user_close_inherited(doorbell);
        return;
    }
    for (int i = 0, fd = doorbell->epoll; i < 2; i++, fd = doorbell->event)
        if (is_ours(doorbell, fd))
            RAW(SYS_close, fd);
}

static bool open_doorbell(struct flexsc__doorbell *doorbell)
{
    const struct epoll_event silent = {EPOLLET, {.u64 = DOORBELL_DATA}};

    if (!is_ours(doorbell, doorbell->event))
        doorbell->event = mark(doorbell, RAW(SYS_eventfd2, 0, EFD_CLOEXEC));
    return !RAW(SYS_epoll_ctl, doorbell->epoll, EPOLL_CTL_ADD, doorbell->event, &silent);
}

bool flexsc__have_epoll(struct flexsc__user *user)
{
    struct flexsc__doorbell *doorbell = &user->core->doorbell;

    if (user->is_checked || is_ours(doorbell, doorbell->epoll))
        return user->is_checked = true;
    if (doorbell->epoll >= 0)
        flexsc__wake_all(user);
    doorbell->epoll = mark(doorbell, RAW(SYS_epoll_create1, EPOLL_CLOEXEC));
    if (doorbell->epoll >= 0 && !open_doorbell(doorbell)) {
        RAW(SYS_close, doorbell->epoll);
        doorbell->epoll = -1;
    }
    return user->is_checked = doorbell->epoll >= 0;
}

static void check_doorbell(struct flexsc__doorbell *doorbell)
{
    if (!is_ours(doorbell, doorbell->event))
        open_doorbell(doorbell);
}

static long wait_in_epoll(struct flexsc__user *user, struct epoll_event *events, uint64_t ns)
{
    int epoll = user->core->doorbell.epoll;

    if (ns && ns != NEVER && !user->lacks_pwait2) {
        struct timespec timeout = to_timespec(ns);
        long count = RAW_IF_ALLOWED(SYS_epoll_pwait2, epoll, events, BATCH, &timeout, NULL);

        user->lacks_pwait2 = count == -ENOSYS || count == -EPERM;
        if (!user->lacks_pwait2)
            return count;
    }
    uint64_t ms = (ns < LONGEST_SLEEP_NS ? ns + NS_PER_MS - 1 : LONGEST_SLEEP_NS) / NS_PER_MS;

    return RAW(SYS_epoll_wait, epoll, events, BATCH, ns == NEVER ? -1 : (long)ms);
}

static long poll_epoll(struct flexsc__user *user, uint64_t timeout_ns)
{
    struct epoll_event events[BATCH];
    long count = wait_in_epoll(user, events, timeout_ns);

    user->is_checked = !timeout_ns;
    for (long i = 0; i < count; i++)
        if (events[i].data.u64 != DOORBELL_DATA)
            flexsc__note_event(user, (int)events[i].data.u64, events[i].events);
    return count;
}

static bool fall_asleep(struct flexsc__doorbell *doorbell, int how)
{
    int state = __atomic_load_n(&doorbell->state, __ATOMIC_RELAXED);

    return state != RUNG && __sync_bool_compare_and_swap(&doorbell->state, state, how);
}

int flexsc__gather(struct flexsc__user *user, uint64_t timeout_ns)
{
    struct flexsc__doorbell *doorbell = &user->core->doorbell;
    bool in_epoll = (user->nr_parked || user->is_watched) && flexsc__have_epoll(user);
    long status = 0;

    /* If the epoll descriptor was lost, the parked calls have just been queued again. */
    if (user->kinds_queued)
        timeout_ns = 0;
    if (in_epoll && timeout_ns && (user->is_carrier || user->nr_helped))
        check_doorbell(doorbell);
    if (timeout_ns && !fall_asleep(doorbell, in_epoll ? IN_EPOLL : ON_FUTEX))
        timeout_ns = 0;

    if (in_epoll) {
        status = poll_epoll(user, timeout_ns);
    } else if (timeout_ns) {
        struct timespec timeout =
            to_timespec(timeout_ns < LONGEST_SLEEP_NS ? timeout_ns : LONGEST_SLEEP_NS);

        status = RAW(SYS_futex, &doorbell->state, FUTEX_WAIT_PRIVATE, ON_FUTEX, &timeout);
    }
    if (__atomic_load_n(&doorbell->state, __ATOMIC_RELAXED) != AWAKE &&
        __atomic_exchange_n(&doorbell->state, AWAKE, __ATOMIC_SEQ_CST) == RUNG)
        return 1;
    return status == -EINTR ? -EINTR : 0;
}

void flexsc__leave_doorbell_armed(struct flexsc__user *user, bool ring)
{
    struct flexsc__doorbell *doorbell = &user->core->doorbell;

    if (ring || user->nr_helped)
        check_doorbell(doorbell);
    if (!fall_asleep(doorbell, IN_EPOLL) || ring)
        RAW(SYS_epoll_ctl, doorbell->epoll, EPOLL_CTL_MOD, doorbell->event, &ringing);
}
