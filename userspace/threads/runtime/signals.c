// SPDX-License-Identifier: MIT
/*
 * Delivering signals. Signal masks stay on the homes, so the kernel routes signals as usual.
 *
 * A home whose thread is away or inside the runtime holds the signal, blocks all others, and
 * recalls the thread. Once the thread is home, it sends itself a stand-in signal. That makes the
 * kernel build a real frame on the real stack, and the held signal's handler runs on that frame.
 */
#include "signals.h"
#include "entry.h"
#include "home.h"
#include "members.h"
#include "routes.h"
#include "user/user.h"

#define SYS_USER_DISPATCH 2

_Alignas(4096) struct stub stubs[MAX_STUBS];

static bool is_fault(const siginfo_t *info)
{
    return (SIGNAL_BIT(info->si_signo) & FAULTS) && info->si_code > 0;
}

void send_to_self(const siginfo_t *info)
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

/* The stand-in must match the held signal in SA_ONSTACK. SIGSETXID has it, and SIGCANCEL not. */
uint64_t release_held(struct thread *thread)
{
    int stand_in = thread->held.action.flags & SA_ONSTACK ? SIGSETXID : SIGCANCEL;

    __atomic_and_fetch(&thread->attention, ~SIGNALLED, __ATOMIC_SEQ_CST);
    thread->held_is_due = true;
    /* With SI_USER, as from kill(), the signal is never refused for a full queue. */
    send_to_self(&(siginfo_t){.si_signo = stand_in, .si_code = SI_USER});
    return ~SIGNAL_BIT(stand_in);
}

static void hold(struct thread *thread, const struct caught *caught, ucontext_t *context)
{
    thread->held = *caught;
    context->uc_sigmask.__val[0] = UINT64_MAX;
    /* If the thread is on a carrier, this home was asleep and holds no lock, so this is safe. */
    call_attention(thread, SIGNALLED);
}

/* Returns the mask that was in force. During sigsuspend() and the like, it is not the saved one. */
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

static bool in_library(greg_t ip)
{
    return ip >= (greg_t)settings.text && ip < (greg_t)settings.text_end;
}

/*
 * From 2.41 on, glibc's handler decides by the interrupted address whether a call can be cancelled.
 * So it is shown libc's own `syscall` for as long as the call has had no effect. Stubs have no
 * unwind tables, so in a stub the real frame is changed, and not a copy.
 */
static void call_cancel_handler(struct caught *caught, ucontext_t *context, const char *site)
{
    greg_t *registers = context->uc_mcontext.gregs, ip = registers[REG_RIP];
    uintptr_t offset = ip - (uintptr_t)stubs;
    ucontext_t shown;

    if (offset < sizeof(stubs)) {
        registers[REG_RIP] = (greg_t)stubs[offset / sizeof(*stubs)].site - 2;
        caught->action.handler(SIGCANCEL, &caught->info, context);
        registers[REG_RIP] = ip;
        return;
    }
    if (ip >= (greg_t)intercept && ip < (greg_t)intercept_noted)
        site = (const char *)registers[REG_R11];
    for (int i = 0; i < NGREG; i++)
        shown.uc_mcontext.gregs[i] = registers[i];
    if (site && in_library(ip))
        shown.uc_mcontext.gregs[REG_RIP] = (greg_t)site - 2;
    shown.uc_sigmask.__val[0] = context->uc_sigmask.__val[0];
    caught->action.handler(SIGCANCEL, &caught->info, &shown);
    context->uc_sigmask.__val[0] = shown.uc_sigmask.__val[0];
}

static void deliver(struct thread *thread, struct caught *caught, uint64_t mask,
                    ucontext_t *context)
{
    const struct action *action = &caught->action;
    const stack_t *stack = &context->uc_stack;
    int sig = caught->info.si_signo;

    if ((uintptr_t)action->handler <= (uintptr_t)SIG_IGN) {
        /* A filter may forbid sigaction(), so block the signal: the next fault then kills. */
        if (is_confined(thread) && is_fault(&caught->info) && sig != SIGSYS && sig != SIGTRAP)
            context->uc_sigmask.__val[0] |= SIGNAL_BIT(sig);
        else if (!action->handler || is_fault(&caught->info))
            take_default_action(&caught->info);
        return;
    }
    if ((action->flags & SA_RESETHAND) && (SIGNAL_BIT(sig) & FAULTS))
        reset_action(sig, is_confined(thread));

    /* Only a fault gets here from inside the runtime, and its handler may never return. */
    bool busy = thread->busy, in_setxid_handler = thread->in_setxid_handler;
    stack_t handler_stack = thread->handler_stack;
    char *site = in_library(context->uc_mcontext.gregs[REG_RIP]) ? thread->site : NULL;
    char *continuation = thread->continuation;

    thread->busy = false;
    thread->site = NULL;
    thread->in_setxid_handler = sig == SIGSETXID;
    if ((uintptr_t)context - (uintptr_t)stack->ss_sp < stack->ss_size)
        thread->handler_stack = *stack;
    /* A thread that was cancelled inside libc's setuid handler would leave the caller waiting. */
    if (sig == SIGSETXID)
        mask |= SIGNAL_BIT(SIGCANCEL);
    mask |= action->mask | (action->flags & SA_NODEFER ? 0 : SIGNAL_BIT(sig));
    if (is_confined(thread))
        set_mask_by_return(mask);
    else
        flexsc__set_mask(mask);

    if (sig == SIGCANCEL)
        call_cancel_handler(caught, context, site);
    else
        action->handler(sig, &caught->info, context);

    /* The return from a signal sets the mask, so it has to happen at home. */
    thread->site = NULL;
    enter_runtime(thread);
    go_home(thread);
    leave_runtime(thread);
    thread->site = site;
    thread->continuation = continuation;
    thread->handler_stack = handler_stack;
    thread->in_setxid_handler = in_setxid_handler;
    if (busy)
        enter_runtime(thread);
}

/*
 * Runs the held signal's handler without a real frame, since a filter may kill for the calls that
 * send a stand-in. It preserves the x87 and SSE state and the rights to protection keys.
 */
static void deliver_held_in_place(struct thread *thread)
{
    struct caught caught = thread->held;
    _Alignas(16) struct _libc_fpstate floating_point;
    ucontext_t context;
    uint32_t key_rights = 0;

    for (size_t i = 0; i < sizeof(context); i++)
        ((volatile char *)&context)[i] = 0;
    context.uc_mcontext.gregs[REG_RIP] = (greg_t)deliver_held_in_place;
    context.uc_mcontext.gregs[REG_RSP] = (greg_t)__builtin_frame_address(0);
    context.uc_mcontext.fpregs = &floating_point;
    context.uc_sigmask.__val[0] = caught.mask;
    __asm__ volatile("fxsave64 %0" : "=m"(floating_point));
    if (settings.has_keys)
        __asm__ volatile("rdpkru" : "=a"(key_rights) : "c"(0) : "edx");

    __atomic_and_fetch(&thread->attention, ~SIGNALLED, __ATOMIC_SEQ_CST);
    deliver(thread, &caught, caught.mask, &context);
    set_mask_by_return(context.uc_sigmask.__val[0]);

    if (settings.has_keys)
        __asm__ volatile("wrpkru" : : "a"(key_rights), "c"(0), "d"(0) : "memory");
    __asm__ volatile("fxrstor64 %0" : : "m"(floating_point));
}

void deliver_held(struct thread *thread)
{
    if (is_confined(thread))
        deliver_held_in_place(thread);
    else
        flexsc__set_mask(release_held(thread));
}

/*
 * A program may signal every task that it finds in /proc, and wait for as many handlers to run. A
 * task of the runtime's can end with such a signal pending, so it goes to the process instead.
 */
long route_signal_task(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args + (frame->call.nr != SYS_tkill);

    if (is_confined(thread) || !is_own_task((pid_t)args[0]) ||
        (frame->call.nr != SYS_tkill && (pid_t)frame->call.args[0] != process.pid))
        return NATIVE;
    go_home(thread);
    if (frame->call.nr == SYS_rt_tgsigqueueinfo)
        return RAW(SYS_rt_sigqueueinfo, process.pid, args[1], args[2]);
    return RAW(SYS_kill, process.pid, args[1]);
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

    if (flexsc__user_heeds(info, context))
        return;
    if (info->si_signo == SIGKICK) {
        uint64_t cpu_ns = charge_tick(carrier);
        bool was_stuck = EXCHANGE(carrier->must_evict, false);

        if (was_stuck)
            flexsc__break_call(context);
        context->uc_sigmask.__val[0] = carrier_mask();
        if (phase() == CLOSING)
            carrier->epoch = NO_EPOCH;
        if (thread && !thread->busy && (was_stuck || LOAD(thread->attention) || phase() == CLOSING))
            evict(carrier, context);
        else if (info->si_code == SI_TIMER)
            on_tick(carrier, context, cpu_ns);
    } else if (info->si_signo == SIGSYS && info->si_code == SI_KERNEL) {
        /* A page must come from the disk. Evict the thread, or else touch the page and wait. */
        if (thread && !thread->busy)
            evict(carrier, context);
        else
            (void)*(const volatile char *)info->si_addr;
    } else if (!(SIGNAL_BIT(info->si_signo) & FAULTS) &&
               (info->si_code == SI_KERNEL || info->si_code == SI_TIMER)) {
        on_cpu_signal(carrier, info, context);
    } else if (!is_fault(info)) {
        /* Carriers leave some signals unblocked, so kill() may pick one of them. */
        RAW(SYS_tgkill, process.pid, LOAD(process.some_tid), info->si_signo);
    } else if (stray_call && is_clock_call(info->si_syscall, (clockid_t)registers[REG_RDI])) {
        /* The vDSO traps when it cannot read the clock, and the runtime may be its caller. */
        registers[REG_RAX] =
            RAW(info->si_syscall, registers[REG_RDI], registers[REG_RSI], registers[REG_RDX]);
    } else if (!thread) {
        take_default_action(info);
    } else {
        if (stray_call)
            note_raw_call(thread, info->si_syscall, registers[REG_RDI], registers[REG_RSI]);
        /* The instruction runs again at home. SIGSYS and int3 leave RIP after it, so step back. */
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
        begin_handling(carrier);
        on_carrier_signal(carrier, info, context);
        end_handling(carrier);
        return;
    }

    struct thread *thread = &this_thread;
    struct caught caught = {*info, action_for(sig), context->uc_sigmask.__val[0]};
    greg_t *ip = &context->uc_mcontext.gregs[REG_RIP];

    if (*ip >= (greg_t)window_start && *ip < (greg_t)window_end)
        *ip = (greg_t)window_closed;
    if (thread->held_is_due && (sig == SIGCANCEL || sig == SIGSETXID)) {
        /*
         * A real signal may arrive before the stand-in, and take its place. It is then sent again,
         * and glibc ignores the stand-in.
         */
        if (info->si_code != SI_USER)
            send_to_self(info);
        caught = thread->held;
        thread->held_is_due = false;
        context->uc_sigmask.__val[0] = caught.mask;
        deliver(thread, &caught, caught.mask, context);
    } else if ((thread->state != AT_HOME || thread->busy) && !is_fault(info)) {
        hold(thread, &caught, context);
    } else {
        deliver(thread, &caught, interrupted_mask(thread, context), context);
    }
}
