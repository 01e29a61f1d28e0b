// SPDX-License-Identifier: MIT
/* Starting and stopping the carriers: one pinned kernel task for each core, unknown to libc. */
#include <sched.h>
#include <sys/prctl.h>

#include "carrier.h"
#include "entry.h"
#include "queue.h"
#include "report.h"
#include "signals.h"

enum {
    /* In a slab: the carrier, the stack for its signals, and the scheduler's stack. */
    SIGNAL_STACK = 4096,
    SIGNAL_STACK_SIZE = SLAB_SIZE / 2,
    /* About the slice that Linux gives a thread. */
    TICK_NS = 4000000,
    UNANSWERED = 1,
};
_Static_assert(sizeof(struct carrier) <= SIGNAL_STACK, "a carrier must fit below its stacks");

static size_t slabs_size;

/* TLS cannot tell, since a carrier has that of whichever thread it runs. */
struct carrier *carrier_of(const ucontext_t *context)
{
    uintptr_t offset = (uintptr_t)context->uc_stack.ss_sp - (uintptr_t)process.slabs;

    return process.slabs && offset < slabs_size ? carrier_at(offset / SLAB_SIZE) : NULL;
}

uint64_t carrier_mask(void)
{
    return ~(FAULTS | SIGNAL_BIT(SIGKICK) | (LOAD(process.cpu_signals) & handled_signals()));
}

/* The program can fill the queue of signals, but a timer has a place of its own. */
void kick(const struct carrier *carrier)
{
    const struct itimerspec overdue = {.it_interval = {0, TICK_NS}, .it_value = {0, 1}};

    if (RAW(SYS_tgkill, process.pid, carrier->tid, SIGKICK) == -EAGAIN)
        RAW(SYS_timer_settime, carrier->tick, TIMER_ABSTIME, &overdue, NULL);
}

static void answer(struct carrier *carrier, long error)
{
    STORE(carrier->answer, (int)error);
    kernel_wake(&carrier->answer);
}

static int await_answer(struct carrier *carrier)
{
    while (LOAD(carrier->answer) == UNANSWERED)
        kernel_wait(&carrier->answer, UNANSWERED);
    return carrier->answer;
}

/* On CPU time, so that an idle process never wakes. */
static long start_tick(int *timer)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGKICK};
    const struct itimerspec tick = {{0, TICK_NS}, {0, TICK_NS}};

    event._sigev_un._tid = (pid_t)RAW(SYS_gettid);
    return RAW(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, timer)
               ?: RAW(SYS_timer_settime, *timer, 0, &tick, NULL);
}

static long set_up(struct carrier *carrier)
{
    stack_t stack = {.ss_sp = (char *)carrier + SIGNAL_STACK, .ss_size = SIGNAL_STACK_SIZE};
    cpu_set_t cpu = {0};

    __asm__ volatile("mov %%ss, %%eax; mov %%eax, %%gs" : : : "eax");
    CPU_SET(carrier->cpu, &cpu);
    RAW(SYS_sched_setaffinity, 0, sizeof(cpu), &cpu);
    RAW(SYS_prctl, PR_SET_NAME, "flexsc-carrier");

    /* Any trap from code that was not rewritten raises SIGSYS, and is made at home instead. */
    return RAW(SYS_sigaltstack, &stack, NULL)
               ?: RAW(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, settings.text,
                      settings.text_end - settings.text, NULL)
                      ?: flexsc__core_open(&carrier->core, &settings.params);
}

static void carry(struct carrier *carrier)
{
    size_t posters_size = settings.params.pages * FLEXSC_ENTRIES_PER_PAGE * sizeof(void *);

    carrier->tick = -1;
    carrier->posters = (struct thread **)flexsc__allocate(posters_size);
    long error = carrier->posters ? set_up(carrier) ?: start_tick(&carrier->tick) : -ENOMEM;

    answer(carrier, error);
    if (!error) {
        set_mask(carrier_mask());
        schedule(carrier);
    }
    RAW(SYS_timer_delete, carrier->tick);
    if (carrier->core.control)
        flexsc__core_close(&carrier->core);
    /* Only now does the kernel pass a signal that is pending on to another thread. */
    set_mask(UINT64_MAX);
    if (carrier->posters)
        RAW(SYS_munmap, carrier->posters, posters_size);
}

static int start(struct carrier *carrier, unsigned cpu)
{
    const unsigned long flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                                CLONE_SYSVSEM | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;

    carrier->cpu = cpu;
    carrier->ready.last = &carrier->ready.first;
    carrier->inbox.last = &carrier->inbox.first;
    carrier->enough = 1;
    carrier->answer = UNANSWERED;
    carrier->alive = 1;

    uint64_t mask = set_mask(UINT64_MAX);
    long tid = clone_carrier(flags, (char *)carrier + SLAB_SIZE, &carrier->tid, &carrier->alive,
                             carry, carrier);

    set_mask(mask);
    if (tid > 0)
        return await_answer(carrier);
    carrier->alive = 0;
    return (int)tid;
}

static void stop(unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct carrier *carrier = carrier_at(i);

        STORE(carrier->stop, true);
        send_nudge((struct nudge){.carrier = carrier->tid});
        /* The kernel's wake-up at exit is not a private one. */
        while (LOAD(carrier->alive))
            RAW(SYS_futex, &carrier->alive, FUTEX_WAIT, 1, NULL);
        flexsc__add_counts(&process.counts, &carrier->core.counts);
        add_tally(&process.tally, &carrier->tally);
    }
    STORE(process.nr_carriers, 0);

    char *slabs = EXCHANGE(process.slabs, NULL);

    RAW(SYS_munmap, slabs, slabs_size);
}

/* No thread may be away. */
void stop_carriers(void)
{
    if (process.nr_carriers)
        stop(process.nr_carriers);
}

int start_carriers(void)
{
    cpu_set_t allowed = {0};
    unsigned count = 0;
    int error = 0;

    if (RAW(SYS_sched_getaffinity, 0, sizeof(allowed), &allowed) < 0)
        return -ENOMEM;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++)
        count += !!CPU_ISSET(cpu, &allowed);
    slabs_size = (size_t)count * SLAB_SIZE;
    if (!(process.slabs = flexsc__allocate(slabs_size)))
        return -ENOMEM;
    RAW(SYS_madvise, process.slabs, slabs_size, MADV_DONTFORK);

    count = 0;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE && !error; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            error = start(carrier_at(count++), cpu);
    if (error)
        stop(count);
    else
        STORE(process.nr_carriers, count);
    return error;
}

/* Has each carrier make a call that changes its credentials, whatever it is running. */
void order_carriers(const struct flexsc__call *call)
{
    for (unsigned i = 0; i < process.nr_carriers; i++) {
        struct carrier *carrier = carrier_at(i);

        carrier->answer = UNANSWERED;
        STORE(carrier->order, call);
        kick(carrier);
        int error = await_answer(carrier);

        /* EPERM: it was cloned from a thread that had made the change already. */
        if (error && error != -EPERM)
            give_up("cannot change credentials", "a carrier would keep the old ones");
        send_nudge((struct nudge){.carrier = carrier->tid});
    }
}

/* For the carrier's signal handler. */
void obey_order(struct carrier *carrier)
{
    const struct flexsc__call *call = EXCHANGE(carrier->order, NULL);

    if (!call)
        return;
    STORE(carrier->identity_changed, true);
    answer(carrier, RAW(call->nr, call->args[0], call->args[1], call->args[2]));
}
