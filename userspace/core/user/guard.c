// SPDX-License-Identifier: MIT
/*
 * Interrupting calls. accept(), connect() and sendfile() have no flag that keeps them from waiting,
 * and O_NONBLOCK is shared with other processes. So the owner makes them only when they should not
 * wait, and arms a timer, the guard, whose signal ends the wait if they do. The same signal cancels
 * a helper's call.
 */
#include "engine.h"
#include "tasks.h"

enum {
    /* A timer that is due after the kernel's next tick is cheap to set. */
    USUAL_GUARD_NS = 5 * NS_PER_MS,
    HASTY_GUARD_NS = 50000,
    /*
     * After the timer has ended a wait, this many guards are short. Another process that has once
     * taken a connection first is likely to do so again.
     */
    HASTY_GUARDS = 1024,
    OUR_VALUE = 0x466c6578,
    /* This flag means nothing for our signal, so it can mark a handler as an engine's. */
    OUR_FLAG = SA_NOCLDSTOP,
};

static void (*others_handler)(int, siginfo_t *, void *);

bool flexsc__user_heeds(const siginfo_t *info, ucontext_t *context)
{
    if (info->si_signo != FLEXSC__SIGNAL ||
        (info->si_code != SI_TIMER && info->si_code != SI_QUEUE) ||
        info->si_value.sival_int != OUR_VALUE)
        return false;
    flexsc__break_call(context);
    return true;
}

static void on_signal(int sig, siginfo_t *info, void *context)
{
    void (*handler)(int, siginfo_t *, void *) = __atomic_load_n(&others_handler, __ATOMIC_ACQUIRE);

    if (!flexsc__user_heeds(info, context) && handler)
        handler(sig, info, context);
}

/*
 * Remembers the handler that ours replaces, in order to pass other signals on. That of another copy
 * of this library never displaces a known one, or the two could pass a signal to and fro.
 */
static void keep_handler(const struct action *action)
{
    if ((uintptr_t)action->handler > (uintptr_t)SIG_IGN && action->handler != on_signal &&
        !((action->flags & OUR_FLAG) && others_handler))
        __atomic_store_n(&others_handler, action->handler, __ATOMIC_RELEASE);
}

/* Installs our handler. This checks each time, since libc sets its own with its first thread. */
static void catch_signal(void)
{
    struct action action;

    if (RAW(SYS_rt_sigaction, FLEXSC__SIGNAL, NULL, &action, sizeof(uint64_t)) ||
        action.handler == on_signal)
        return;
    keep_handler(&action);
    struct action ours = {on_signal, SA_SIGINFO | SA_RESTART | SA_ONSTACK | SA_RESTORER | OUR_FLAG,
                          flexsc__restorer, action.mask};

    RAW(SYS_rt_sigaction, FLEXSC__SIGNAL, &ours, &action, sizeof(uint64_t));
    keep_handler(&action);
}

void flexsc__interrupt_task(pid_t tid)
{
    siginfo_t info = {.si_signo = FLEXSC__SIGNAL, .si_code = SI_QUEUE};

    info.si_value.sival_int = OUR_VALUE;
    catch_signal();
    RAW(SYS_rt_tgsigqueueinfo, RAW(SYS_getpid), tid, FLEXSC__SIGNAL, &info);
}

static bool have_timer(struct flexsc__user *user)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = FLEXSC__SIGNAL};

    event.sigev_value.sival_int = OUR_VALUE;
    event._sigev_un._tid = user->core->doorbell.owner;
    return user->has_timer || (user->has_timer = !RAW_IF_ALLOWED(SYS_timer_create, CLOCK_MONOTONIC,
                                                                 &event, &user->timer));
}

/* Arms the guard timer. It repeats, since its first signal may come between two calls. */
static bool raise_guard(struct flexsc__user *user, long ns)
{
    const struct itimerspec times = {{0, USUAL_GUARD_NS}, {0, ns}};

    if (!have_timer(user))
        return false;
    /* On a carrier, FlexSC-Threads handles the signal. */
    if (!user->is_carrier)
        catch_signal();
    return user->is_guarded = !RAW_IF_ALLOWED(SYS_timer_settime, user->timer, 0, &times, NULL);
}

/* Stops the guard timer, whose signal would otherwise interrupt the program's own calls. */
void flexsc__lower_guard(struct flexsc__user *user)
{
    RAW(SYS_timer_settime, user->timer, 0, &(struct itimerspec){0}, NULL);
    user->is_guarded = false;
}

static long make(const struct flexsc__call *call)
{
    long result = flexsc__make_breakable(call, NULL);

    return result == FLEXSC__RESTART ? -EINTR : result;
}

long flexsc__make_guarded(struct flexsc__user *user, const struct flexsc__call *call)
{
    if (!user->is_guarded) {
        if (!raise_guard(user, user->hasty ? HASTY_GUARD_NS : USUAL_GUARD_NS))
            return ELSEWHERE;
        user->hasty -= user->hasty > 0;
    }
    long result = make(call);

    if (result == -EINTR) {
        user->hasty = HASTY_GUARDS;
        flexsc__lower_guard(user);
    }
    return result;
}

long flexsc__start_guarded(struct flexsc__user *user, const struct flexsc__call *call)
{
    return raise_guard(user, HASTY_GUARD_NS) ? make(call) : ELSEWHERE;
}
