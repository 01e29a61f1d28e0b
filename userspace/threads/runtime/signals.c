// SPDX-License-Identifier: MIT
/*
 * Delivering signals. Masks live on the homes, so the kernel routes signals as ever.
 *
 * A home whose thread is away or inside the runtime holds the signal, blocks all others, and
 * recalls the thread. Once that is home, a stand-in signal has the kernel build a real frame on
 * its real stack, and the held signal's handler runs on that.
 */
#include "runtime.h"

#define SYS_USER_DISPATCH 2

_Alignas(4096) struct stub stubs[MAX_STUBS];

/* Returns the old mask. */
uint64_t set_mask(uint64_t mask)
{
    uint64_t old;

    RAW(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &old, sizeof(mask));
    return old;
}

static bool is_fault(const siginfo_t *info)
{
    return (SIGNAL_BIT(info->si_signo) & FAULTS) && info->si_code > 0;
}

static void send_to_self(const siginfo_t *info)
{
    RAW(SYS_rt_tgsigqueueinfo, RAW(SYS_getpid), RAW(SYS_gettid), info->si_signo, info);
}

/* The signal arrives once the handler that calls this returns. */
static void take_default_action(const siginfo_t *info)
{
    RAW(SYS_rt_sigaction, info->si_signo, &(struct action){0}, NULL, sizeof(uint64_t));
    send_to_self(info);
}

void raise_at_home(struct thread *thread, int sig)
{
    if (is_ignored(sig))
        return;
    go_home(thread);

    siginfo_t info = {.si_signo = sig, .si_code = SI_USER};

    info.si_pid = process.pid;
    info.si_uid = (uid_t)RAW(SYS_getuid);
    send_to_self(&info);
}

long restart_or_fail(const struct thread *thread)
{
    const struct action *action = &thread->held.action;

    return (uintptr_t)action->handler <= (uintptr_t)SIG_IGN || (action->flags & SA_RESTART)
               ? RESTART
               : -EINTR;
}

/* libc's two signals differ in just the flag that has to match. */
uint64_t release_held(struct thread *thread)
{
    int stand_in = thread->held.action.flags & SA_ONSTACK ? SIGSETXID : SIGCANCEL;

    __atomic_and_fetch(&thread->attention, ~SIGNALLED, __ATOMIC_SEQ_CST);
    thread->held_is_due = true;
    /* Unlike tgkill(), a sender that poses as kill() is never refused for a full queue. */
    send_to_self(&(siginfo_t){.si_signo = stand_in, .si_code = SI_USER});
    return ~SIGNAL_BIT(stand_in);
}

static void hold(struct thread *thread, const struct caught *caught, ucontext_t *context)
{
    thread->held = *caught;
    context->uc_sigmask.__val[0] = UINT64_MAX;
    __atomic_or_fetch(&thread->attention, SIGNALLED, __ATOMIC_SEQ_CST);

    /* Only a home that sleeps, and so holds no lock, can find its thread parked on a carrier. */
    bool was_parked = LOAD(thread->bell) == PARKED;

    send_nudge(unpark(thread, NULL));
    struct carrier *carrier = LOAD(thread->carrier);

    if (carrier && !was_parked)
        kick(carrier);
}

/* The mask that was in force, which during calls such as sigsuspend() is not the saved one. */
static uint64_t interrupted_mask(const struct thread *thread, const ucontext_t *context)
{
    const greg_t *registers = context->uc_mcontext.gregs;
    const uint64_t *mask = NULL;

    if (registers[REG_RIP] == (greg_t)thread->native_instruction + 2 &&
        registers[REG_RAX] == -EINTR) {
        uint32_t nr = thread->native_nr;

        if (nr == SYS_rt_sigsuspend)
            mask = (const uint64_t *)registers[REG_RDI];
        else if (nr == SYS_ppoll)
            mask = (const uint64_t *)registers[REG_R10];
        else if (nr == SYS_epoll_pwait || nr == SYS_epoll_pwait2)
            mask = (const uint64_t *)registers[REG_R8];
        else if (nr == SYS_pselect6 && registers[REG_R9])
            mask = *(const uint64_t *const *)registers[REG_R9];
    }
    return mask ? *mask : context->uc_sigmask.__val[0];
}

/* Stubs have no unwind tables, so cancellation is shown the place that the stub stands for. */
static void call_handler(struct caught *caught, ucontext_t *context)
{
    greg_t *ip = &context->uc_mcontext.gregs[REG_RIP], real_ip = *ip;
    uintptr_t offset = real_ip - (uintptr_t)stubs;
    bool disguise = caught->info.si_signo == SIGCANCEL && offset < sizeof(stubs);

    if (disguise)
        *ip = (greg_t)stubs[offset / sizeof(*stubs)].site - 2;
    caught->action.handler(caught->info.si_signo, &caught->info, context);
    if (disguise)
        *ip = real_ip;
}

static void deliver(struct thread *thread, struct caught *caught, uint64_t mask,
                    ucontext_t *context)
{
    const struct action *action = &caught->action;
    const stack_t *stack = &context->uc_stack;
    int sig = caught->info.si_signo;

    if ((uintptr_t)action->handler <= (uintptr_t)SIG_IGN) {
        if (!action->handler || is_fault(&caught->info))
            take_default_action(&caught->info);
        return;
    }
    if ((action->flags & SA_RESETHAND) && (SIGNAL_BIT(sig) & FAULTS))
        reset_action(sig);

    /* Only a fault gets here from inside the runtime, and its handler may never return. */
    bool busy = thread->busy, in_setxid_handler = thread->in_setxid_handler;
    stack_t handler_stack = thread->handler_stack;

    thread->busy = false;
    thread->in_setxid_handler = sig == SIGSETXID;
    if ((uintptr_t)context - (uintptr_t)stack->ss_sp < stack->ss_size)
        thread->handler_stack = *stack;
    set_mask(mask | action->mask | (action->flags & SA_NODEFER ? 0 : SIGNAL_BIT(sig)));

    call_handler(caught, context);

    /* The return from a signal sets the mask, so it has to happen at home. */
    enter_runtime(thread);
    go_home(thread);
    leave_runtime(thread);
    thread->handler_stack = handler_stack;
    thread->in_setxid_handler = in_setxid_handler;
    if (busy)
        enter_runtime(thread);
}

static bool is_clock_call(long nr, clockid_t clock)
{
    return nr == SYS_gettimeofday || nr == SYS_time || nr == SYS_getcpu ||
           (nr == SYS_clock_gettime && clock >= 0 && clock != CLOCK_THREAD_CPUTIME_ID);
}

static void on_carrier_signal(struct carrier *carrier, const siginfo_t *info, ucontext_t *context)
{
    struct thread *thread = carrier->current;
    greg_t *registers = context->uc_mcontext.gregs;
    bool stray_call = info->si_signo == SIGSYS && info->si_code == SYS_USER_DISPATCH;

    if (info->si_signo == SIGKICK) {
        obey_order(carrier);
        if (thread && !thread->busy && LOAD(thread->attention))
            evict(carrier, context);
        else if (info->si_code == SI_TIMER)
            on_tick(carrier, context);
    } else if (!is_fault(info)) {
        /* Carriers cannot block the signals of faults, so kill() may pick one of them. */
        RAW(SYS_tgkill, process.pid, LOAD(process.some_tid), info->si_signo);
    } else if (stray_call && is_clock_call(info->si_syscall, (clockid_t)registers[REG_RDI])) {
        /* The vDSO traps when it cannot read the clock, and the runtime may be its caller. */
        registers[REG_RAX] =
            RAW(info->si_syscall, registers[REG_RDI], registers[REG_RSI], registers[REG_RDX]);
    } else if (!thread) {
        take_default_action(info);
    } else {
        /* The instruction runs again at home. These two kinds leave the pointer after it. */
        if (info->si_signo == SIGSYS)
            registers[REG_RIP] -= 2;
        else if (info->si_signo == SIGTRAP && info->si_code == SI_KERNEL)
            registers[REG_RIP] -= 1;
        evict(carrier, context);
    }
}

/* The kernel calls this with every signal blocked. */
void on_signal(int sig, siginfo_t *info, void *data)
{
    ucontext_t *context = data;
    struct carrier *carrier = carrier_of(context);

    if (carrier) {
        on_carrier_signal(carrier, info, context);
        return;
    }

    struct thread *thread = &this_thread;
    struct caught caught = {*info, action_for(sig), context->uc_sigmask.__val[0]};

    if (thread->held_is_due && (sig == SIGCANCEL || sig == SIGSETXID)) {
        /* A real one can be ahead of the stand-in. It is sent again, to take that one's place. */
        if (info->si_code != SI_USER) {
            send_to_self(info);
            return;
        }
        caught = thread->held;
        thread->held_is_due = false;
        context->uc_sigmask.__val[0] = caught.mask;
        deliver(thread, &caught, caught.mask, context);
    } else if ((thread->carrier || thread->busy) && !is_fault(info)) {
        hold(thread, &caught, context);
    } else {
        deliver(thread, &caught, interrupted_mask(thread, context), context);
    }
}
