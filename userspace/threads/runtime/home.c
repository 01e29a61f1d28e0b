// SPDX-License-Identifier: MIT
/* Moving a thread between its own kernel task, its home, and the carriers. */
#include "home.h"
#include "clock.h"
#include "entry.h"
#include "members.h"
#include "queue.h"
#include "report.h"
#include "signals.h"
#include "tls.h"

enum {
    PAGE = 4096,
    HANDLER_ROOM = 4096,
    FXSAVE_SIZE = 512,
    FXSAVE_SOFTWARE_BYTES = 464,
    FLAG_TRACE = 0x100,
    FLAG_DIRECTION = 0x400,
    FLAG_ALIGNMENT_CHECK = 0x40000,
};

/* From the bottom: the sleeping home's stack, then room for the context of an eviction. */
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
    if (thread->home_sp)
        RAW(SYS_munmap, (char *)thread->home_sp - stack_size(), 2 * stack_size());
    thread->home_sp = NULL;
    release_selector(thread);
}

static bool have_carriers(void)
{
    if (likely(LOAD(process.nr_carriers)))
        return true;

    lock(&process.lock);
    /* Another thread may have failed meanwhile. */
    int error = process.nr_carriers || LOAD(this_thread.attention) ? 0 : start_carriers();
    bool shortage = error == -EAGAIN || error == -ENOMEM;

    if (error && settings.required && !process.tally.switches)
        give_up("cannot start FlexSC", why_not(error));
    if (shortage) {
        give_way();
    } else if (error) {
        complain("running without FlexSC", why_not(error));
        banish(0, why_not(error));
    }
    draft_stats();
    unlock(&process.lock);
    return LOAD(process.nr_carriers);
}

/* With its home asleep elsewhere, the kernel would put the next signal on top of this handler. */
static bool on_handler_stack(const struct thread *thread)
{
    const stack_t *stack = &thread->handler_stack;

    return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack->ss_sp < stack->ss_size;
}

static void arrive_home(struct thread *thread)
{
    STORE(thread->carrier, NULL);
    grant_grace(thread, GRACE);
    __atomic_sub_fetch(&process.nr_away, 1, __ATOMIC_SEQ_CST);
}

bool leave_home(struct thread *thread)
{
    if (!process.threaded || !thread->member) {
        grant_grace(thread, GRACE_AT_REST);
        return false;
    }
    if (LOAD(thread->attention) || on_handler_stack(thread))
        return false;
    /* It may be a child with the thread's TLS, that the runtime did not see being made. */
    if (thread->tid && RAW(SYS_gettid) != thread->tid)
        return false;

    /* Pairs with recall_all(), which counts itself first and then looks at these. */
    __atomic_add_fetch(&process.nr_away, 1, __ATOMIC_SEQ_CST);
    if (LOAD(process.nr_recalls) || !have_carriers() || (!thread->home_sp && !make_home(thread))) {
        arrive_home(thread);
        return false;
    }
    note_arrival(thread);
    assign_selector(thread);

    thread->sp = NULL;
    sleep_at_home(thread, enqueue(carrier_at(thread->last_carrier % process.nr_carriers), thread));
    return true;
}

static void give_back(struct carrier *carrier)
{
    carrier->current->last_carrier = carrier_index(carrier);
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
    arrive_home(thread);
}

/* For the scheduler, once the carrier is off the thread's stack. */
void summon_home(struct thread *thread)
{
    STORE(thread->summoned, 1);
    kernel_wake(&thread->summoned);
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
 * For a carrier's signal handler. The home gets the interrupted context, and the handler returns
 * into the scheduler instead.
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
    /* This resets the unit. The thread may have been in the middle of using the x87 stack. */
    context->uc_mcontext.fpregs = NULL;
}

/* Runs on the home's stack. The context gets the home's mask and alternate stack. */
void resume_evicted(struct thread *thread)
{
    ucontext_t *context = thread->evicted;
    uint64_t mask = set_mask(UINT64_MAX);

    thread->evicted = NULL;
    arrive_home(thread);
    raise_sample(thread);
    if (signalled(thread) && !thread->busy)
        mask = release_held(thread);
    context->uc_sigmask.__val[0] = mask;
    RAW(SYS_sigaltstack, NULL, &context->uc_stack);
    return_from_signal(context);
}
