// SPDX-License-Identifier: MIT
/*
 * Starting and ending the carriers: kernel tasks that libc does not know of, one for each CPU that
 * the process may use. They are clones of the first thread that needs them.
 *
 * They have one way to end. dismiss_carriers() closes them to new threads, each sends its threads
 * home, and all exit once no thread is away.
 */
#include <sched.h>
#include <sys/prctl.h>

#include "clock.h"
#include "entry.h"
#include "load.h"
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
    PAUSE_NS = 1000000,
    PAUSES_FOR_AN_END = 1000,
};
_Static_assert(sizeof(struct carrier) <= SIGNAL_STACK, "a carrier must fit below its stacks");

/* TLS cannot tell, since a carrier has that of whichever thread it runs. */
struct carrier *carrier_of(const ucontext_t *context)
{
    uintptr_t index = ((uintptr_t)context->uc_stack.ss_sp - (uintptr_t)process.slabs) / SLAB_SIZE;

    return index < process.nr_slabs && is_marked_as_carrier() ? carrier_at(index) : NULL;
}

uint64_t carrier_mask(void)
{
    return ~(FAULTS | SIGNAL_BIT(SIGKICK) | (LOAD(process.cpu_signals) & handled_signals()));
}

/* If the program has filled the queue of signals, the carrier's next tick does the same work. */
void kick(const struct carrier *carrier)
{
    RAW(SYS_tgkill, process.pid, carrier->tid, SIGKICK);
}

void pause_briefly(void)
{
    RAW(SYS_nanosleep, &(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
}

unsigned count_cpus(void)
{
    cpu_set_t allowed = {0};
    unsigned count = 0;

    RAW(SYS_sched_getaffinity, 0, sizeof(allowed), &allowed);
    for (size_t i = 0; i < sizeof(allowed.__bits) / sizeof(*allowed.__bits); i++)
        for (unsigned long bits = allowed.__bits[i]; bits; bits &= bits - 1)
            count++;
    return count ?: 1;
}

/* On CPU time, so that it does not wake a carrier that sleeps. */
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
    struct flexsc__counts counts = carrier->core.counts;

    __asm__ volatile("mov %%ss, %%eax; mov %%eax, %%gs" : : : "eax");
    RAW(SYS_prctl, PR_SET_NAME, "flexsc-carrier");

    /* Any trap from code that was not rewritten raises SIGSYS, and is made at home instead. */
    long error = RAW(SYS_sigaltstack, &stack, NULL)
                     ?: RAW(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON,
                            settings.text, settings.text_end - settings.text, NULL)
                            ?: flexsc__core_open(&carrier->core, &settings.params);

    carrier->core.counts = counts;
    return error;
}

static void leave_phase(void)
{
    if (!__atomic_sub_fetch(&process.nr_alive, 1, __ATOMIC_SEQ_CST))
        STORE(notice.carriers, NO_CARRIERS);
}

static void carry(struct carrier *carrier)
{
    size_t posters_size = settings.params.pages * FLEXSC_ENTRIES_PER_PAGE * sizeof(void *);
    int tick = -1;

    carrier->posters = (struct thread **)flexsc__allocate(posters_size);
    long error = carrier->posters ? set_up(carrier) ?: start_tick(&tick) : -ENOMEM;

    STORE(carrier->answer, (int)error);
    kernel_wake(&carrier->answer);
    if (!error) {
        set_mask(carrier_mask());
        schedule(carrier);
    }
    RAW(SYS_timer_delete, tick);
    if (carrier->core.nr_entries)
        flexsc__core_close(&carrier->core);
    /* Only now does the kernel pass a signal that is pending on to another thread. */
    set_mask(UINT64_MAX);
    if (carrier->posters)
        RAW(SYS_munmap, carrier->posters, posters_size);
    leave_phase();
}

/* The slab's last carrier is on its stack until the kernel says, by a shared wake-up, that it has
 * gone. */
static void await_exit(struct carrier *carrier)
{
    while (LOAD(carrier->alive))
        RAW(SYS_futex, &carrier->alive, FUTEX_WAIT, 1, NULL);
}

static int start(struct carrier *carrier)
{
    const unsigned long flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                                CLONE_SYSVSEM | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;

    await_exit(carrier);
    carrier->ready.last = &carrier->ready.first;
    carrier->inbox.last = &carrier->inbox.first;
    carrier->enough = 1;
    carrier->jammed = false;
    carrier->fs_base = 0;
    carrier->watch = (struct watch){0};
    carrier->answer = UNANSWERED;
    carrier->alive = 1;
    __atomic_add_fetch(&process.nr_alive, 1, __ATOMIC_SEQ_CST);

    uint64_t mask = set_mask(UINT64_MAX);
    long tid = clone_carrier(flags, (char *)carrier + SLAB_SIZE, &carrier->tid, &carrier->alive,
                             carry, carrier);

    set_mask(mask);
    if (tid < 0) {
        carrier->alive = 0;
        leave_phase();
        return (int)tid;
    }
    while (LOAD(carrier->answer) == UNANSWERED)
        kernel_wait(&carrier->answer, UNANSWERED);
    return carrier->answer;
}

/* Slabs are never unmapped, so that a pointer to a carrier that has ended is harmless. */
static bool have_slabs(unsigned count)
{
    if (count <= process.nr_slabs)
        return true;
    char *slabs = flexsc__allocate((size_t)count * SLAB_SIZE);

    if (!slabs)
        return false;
    RAW(SYS_madvise, slabs, (size_t)count * SLAB_SIZE, MADV_DONTFORK);
    add_up_carriers(&process.counts, &process.tally);
    process.slabs = slabs;
    STORE(process.nr_slabs, count);
    return true;
}

static int start_all(void)
{
    unsigned count = count_cpus();
    int error = have_slabs(count) ? 0 : -ENOMEM;

    if (!error)
        STORE(process.nr_carriers, count);
    begin_watch();
    for (unsigned i = 0; i < count && !error; i++)
        error = start(carrier_at(i));
    return error;
}

int start_carriers(void)
{
    /* This task counts as one, so that the phase lasts even if every carrier fails. */
    process.nr_alive = 1;
    /* Pairs with the kernel, which announces a filter for all threads and then reads the phase. */
    EXCHANGE(notice.carriers, STARTING);
    int error = LOAD(notice.all_threads) ? -EPERM : start_all();

    STORE(notice.carriers, error ? CLOSING : OPEN);
    leave_phase();
    return error;
}

void dismiss_carriers(void)
{
    if (!CHANGE(notice.carriers, OPEN, CLOSING))
        return;
    for (unsigned i = 0; i < process.nr_carriers; i++) {
        struct carrier *carrier = carrier_at(i);

        send_nudge(carrier->tid);
        if (LOAD(carrier->current))
            kick(carrier);
    }
}

void hold_threads_home(void)
{
    __atomic_add_fetch(&process.nr_holds, 1, __ATOMIC_SEQ_CST);
    /* Whoever is starting the carriers holds this lock. */
    lock(&process.lock);
    unlock(&process.lock);
    dismiss_carriers();
}

void await_no_carriers(void)
{
    for (int i = 0; i < PAUSES_FOR_AN_END && phase() != NO_CARRIERS; i++)
        pause_briefly();
}

void let_threads_leave(void)
{
    __atomic_sub_fetch(&process.nr_holds, 1, __ATOMIC_SEQ_CST);
}

void end_carriers(void)
{
    hold_threads_home();
    await_no_carriers();
    let_threads_leave();
}
