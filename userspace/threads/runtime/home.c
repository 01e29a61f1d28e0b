// SPDX-License-Identifier: MIT
/* Moving a thread between its own kernel task, its home, and the carriers. */
#include "home.h"
#include "deadlines.h"
#include "entry.h"
#include "likeness.h"
#include "members.h"
#include "queue.h"
#include "report.h"
#include "signals.h"
#include "tls.h"

enum {
    MAX_PAUSES = 250,
    PAGE = 4096,
    HANDLER_ROOM = 4096,
    FXSAVE_SIZE = 512,
    FXSAVE_SOFTWARE_BYTES = 464,
    FLAG_TRACE = 0x100,
    FLAG_DIRECTION = 0x400,
    FLAG_ALIGNMENT_CHECK = 0x40000,
};

/*
 * The size of each half of a home's memory. The lower is the stack of the sleeping home, and the
 * upper holds the context of an eviction.
 */
static size_t stack_size(void)
{
    return (settings.signal_frame_size + HANDLER_ROOM + PAGE - 1) & -PAGE;
}

static bool make_home(struct thread *thread)
{
    char *memory = flexsc__allocate(2 * stack_size());

    if (memory)
        thread->home_sp = memory + stack_size();
    return memory;
}

void free_home(struct thread *thread)
{
    if (thread->home_sp && !is_confined(thread))
        RAW(SYS_munmap, (char *)thread->home_sp - stack_size(), 2 * stack_size());
    thread->home_sp = NULL;
    release_selector(thread);
}

/* Starts the carriers if they should run. Returns false if they cannot be started for now. */
static bool open_carriers(struct thread *thread)
{
    /* Carriers would inherit a real-time policy, and could then starve other threads. */
    if (is_real_time(0)) {
        note_difference(thread, FLEXSC_DIFFERS_REAL_TIME);
        return false;
    }
    /* The file is kept open, since the carriers rewrite the line often. */
    keep_stats_file();
    lock(&process.lock);
    int error = phase() != NO_CARRIERS || LOAD(process.nr_holds) || resting() || LOAD(why_all_stay)
                    ? 0
                    : start_carriers();

    if (error && !LOAD(notice.all_threads)) {
        if (settings.required && !process.has_had_carriers)
            give_up("cannot start FlexSC", flexsc__why_not(error));
        if (error == -EAGAIN || error == -ENOMEM) {
            give_way_for_long("tasks or memory were short");
        } else {
            complain("running without FlexSC", flexsc__why_not(error));
            STORE(why_all_stay, flexsc__why_not(error));
        }
    }
    process.has_had_carriers |= phase() == OPEN;
    draft_stats();
    unlock(&process.lock);
    return !error;
}

/* Counts the thread as away, which keeps the carriers from exiting, or else returns false. */
static bool join_carriers(struct thread *thread, bool insist)
{
    int pauses = insist ? MAX_PAUSES : 0;

    while (!LOAD(thread->attention) && !LOAD(why_all_stay) && !resting() && !is_confined(thread)) {
        __atomic_add_fetch(&process.nr_away, 1, __ATOMIC_SEQ_CST);
        enum phase now = phase();

        if (likely(now == OPEN))
            return true;
        __atomic_sub_fetch(&process.nr_away, 1, __ATOMIC_SEQ_CST);

        if (now != CLOSING && !LOAD(process.nr_holds)) {
            if (!open_carriers(thread))
                return false;
        } else if (!pauses-- || (now == CLOSING && are_lingering())) {
            return false;
        } else {
            pause_briefly();
        }
    }
    return false;
}

/*
 * Whether a handler is running on the alternate stack. The thread must then stay: its home would
 * sleep on another stack, and the kernel would put the next signal on top of this handler.
 */
static bool on_handler_stack(const struct thread *thread)
{
    const stack_t *stack = &thread->handler_stack;

    return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack->ss_sp < stack->ss_size;
}

void arrive_home(struct thread *thread)
{
    STORE(thread->carrier, NULL);
    change_state(&thread->state, RETURNING, AT_HOME);
    /* A thread that came home because the carriers closed gets the small allowance, to return soon.
     */
    grant_allowance(thread, phase() == OPEN ? settings.allowance : ALLOWANCE);
    if (unlikely(thread->gs_base))
        __asm__ volatile("wrgsbase %0" : : "r"(EXCHANGE(thread->gs_base, 0)));
}

static bool may_leave(struct thread *thread)
{
    /* The thread that made this one holds the lock until it has stored the ID. */
    if (thread->known && !LOAD(thread->tid)) {
        lock(&process.lock);
        unlock(&process.lock);
    }
    if (!process.threaded || !LOAD(thread->member) || LOAD(why_all_stay) || is_confined(thread)) {
        grant_allowance(thread, ALLOWANCE_AT_REST);
        return false;
    }
    /* Check GS here: Linux records its base only when the task sleeps, which may be too late. */
    if (!thread->patience && gs_base())
        stay_for_a_while(thread, FLEXSC_DIFFERS_IN_REGISTERS);
    if (thread->patience) {
        grant_allowance(thread, ALLOWANCE_AT_REST);
        thread->patience -=
            thread->patience > thread->allowance ? thread->allowance + 1 : thread->patience;
        return false;
    }
    /* The caller may be a child that shares this TLS, and whose creation the runtime missed. */
    return !on_handler_stack(thread) && RAW(SYS_gettid) == thread->tid &&
           (thread->home_sp || make_home(thread));
}

/* A filter for all threads waits for `nr_examining` to be 0, so it never sees these calls. */
static bool passes_examination(struct thread *thread)
{
    __atomic_add_fetch(&process.nr_examining, 1, __ATOMIC_SEQ_CST);
    long differences = is_confined(thread) ? FLEXSC_DIFFERS_IN_RIGHTS : examine_self(thread);

    __atomic_sub_fetch(&process.nr_examining, 1, __ATOMIC_SEQ_CST);
    if (differences)
        stay_for_a_while(thread, differences);
    return !differences;
}

static bool go_to_a_carrier(struct thread *thread, bool insist, bool is_unchanged)
{
    struct flexsc__call wake;

    if (!may_leave(thread))
        return false;
    if (is_on_user_engine() && !is_unchanged &&
        ((!insist && phase() == CLOSING) || !passes_examination(thread))) {
        grant_allowance(thread, settings.allowance);
        return false;
    }
    if (!join_carriers(thread, insist)) {
        grant_allowance(thread, settings.allowance);
        return false;
    }
    note_arrival(thread);
    hand_in_calls(thread);
    assign_selector(thread);

    /* Anything may have changed at home, so the carrier must compare itself with the thread. */
    thread->checked = 0;
    thread->has_old_fingerprint = is_unchanged;
    thread->sp = NULL;
    change_state(&thread->state, AT_HOME, READY);
    struct carrier *sleeper =
        enqueue(carrier_at(thread->last_carrier % process.nr_carriers), thread);

    sleep_at_home(thread, sleeper && flexsc__prepare_wake(&sleeper->core, &wake) ? &wake : NULL);
    return true;
}

bool leave_home(struct thread *thread, bool insist)
{
    /* The carriers may close before the thread has had its turn. */
    while (go_to_a_carrier(thread, insist, false))
        if (thread->carrier || !insist)
            return thread->carrier;
    return false;
}

static void give_back(struct carrier *carrier)
{
    uintptr_t base = gs_base();

    if (unlikely(base)) {
        carrier->current->gs_base = base;
        __asm__ volatile("wrgsbase %0" : : "r"(0UL));
    }
    carrier->leaving = carrier->current;
    carrier->current = NULL;
}

void go_home(struct thread *thread)
{
    struct carrier *carrier = thread->carrier;

    if (!carrier)
        return;
    give_back(carrier);
    switch_context(&thread->sp, carrier->sp);
}

void send_home(struct carrier *carrier, struct thread *thread, enum state from)
{
    thread->last_carrier = carrier_index(carrier);
    carrier->tally.trips_home++;
    change_state(&thread->state, from, RETURNING);
    __atomic_sub_fetch(&process.nr_away, 1, __ATOMIC_SEQ_CST);
    STORE(thread->summoned, 1);
    kernel_wake(&thread->summoned);
}

long finish_at_home(struct thread *thread, const struct flexsc__call *call)
{
    go_home(thread);
    /* The thread holds no lock, so a signal handler may run directly on top of this call. */
    __atomic_store_n(&thread->busy, false, __ATOMIC_SEQ_CST);
    long result = make_unless_signalled(call, thread);

    enter_runtime(thread);
    return result;
}

long wait_as_errand(struct thread *thread, const struct flexsc__call *call)
{
    /* If the carriers are closing, the thread is home already, but has run no code there. */
    if (thread->carrier)
        thread->carrier->errands++;
    go_home(thread);
    long result = make_unless_signalled(call, thread);

    /* A wait that has timed out is no sign of work. */
    if (result != -ETIMEDOUT && !signalled(thread) && !resting())
        go_to_a_carrier(thread, false, true);
    return result;
}

void call_attention(struct thread *thread, int reason)
{
    __atomic_or_fetch(&thread->attention, reason, __ATOMIC_SEQ_CST);
    send_nudge(end_wait(thread, NULL));

    struct carrier *carrier = LOAD(thread->carrier);

    if (!carrier)
        return;
    STORE(carrier->alerted, true);
    send_nudge(carrier);
    /* A thread that starts to run just now notices on leaving the runtime, or at the next tick. */
    if (LOAD(carrier->current) == thread)
        kick(carrier);
}

static void copy(void *to, const void *from, size_t size)
{
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

static size_t floating_point_size(const ucontext_t *context)
{
    const struct _fpx_sw_bytes *extension =
        (const void *)((const char *)context->uc_mcontext.fpregs + FXSAVE_SOFTWARE_BYTES);

    return extension->magic1 == FP_XSTATE_MAGIC1 ? extension->extended_size : FXSAVE_SIZE;
}

/*
 * Sends the running thread home from a carrier's signal handler. The home gets the interrupted
 * context, and the handler returns into the scheduler instead.
 */
void evict(struct carrier *carrier, ucontext_t *context)
{
    struct thread *thread = carrier->current;
    ucontext_t *saved = thread->home_sp;
    void *floating_point = (void *)(((uintptr_t)(saved + 1) + 63) & -64UL);
    greg_t *registers = context->uc_mcontext.gregs;

    copy(saved, context, offsetof(ucontext_t, uc_sigmask));
    copy(floating_point, context->uc_mcontext.fpregs, floating_point_size(context));
    saved->uc_mcontext.fpregs = floating_point;
    thread->evicted = saved;
    carrier->tally.evictions++;
    give_back(carrier);

    registers[REG_RSP] = (greg_t)carrier->sp;
    registers[REG_RIP] = (greg_t)resume_context;
    registers[REG_EFL] &= ~(FLAG_TRACE | FLAG_DIRECTION | FLAG_ALIGNMENT_CHECK);
    /* This resets the floating-point unit, whose x87 stack the thread may have been using. */
    context->uc_mcontext.fpregs = NULL;
}

/* Runs on the home's stack. The context gets the home's mask and alternate stack. */
void resume_evicted(struct thread *thread)
{
    ucontext_t *context = thread->evicted;
    uint64_t mask = flexsc__set_mask(UINT64_MAX);

    thread->evicted = NULL;
    arrive_home(thread);
    if (EXCHANGE(thread->is_confining, false))
        await_no_tasks();
    raise_sample(thread);
    if (signalled(thread) && !thread->busy)
        mask = release_held(thread);
    context->uc_sigmask.__val[0] = mask;
    RAW(SYS_sigaltstack, NULL, &context->uc_stack);
    return_from_signal(context);
}
