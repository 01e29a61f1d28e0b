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

#include "deadlines.h"
#include "entry.h"
#include "load.h"
#include "queue.h"
#include "report.h"
#include "signals.h"
#include "user/user.h"

enum {
    /* A slab is one carrier's memory: the structure, its signal stack and its scheduler's stack. */
    SIGNAL_STACK = 4096,
    SIGNAL_STACK_SIZE = SLAB_SIZE / 2,
    /* About the time slice that Linux gives a thread. */
    TICK_NS = 4000000,
    UNANSWERED = 1,
    PAUSE_NS = 1000000,
    PAUSES_FOR_AN_END = 1000,
};
_Static_assert(sizeof(struct carrier) <= SIGNAL_STACK, "a carrier must fit below its stacks");

/*
 * Returns the carrier on which a signal arrived, or NULL. It goes by the signal stack, since a
 * carrier has the TLS of whichever thread it runs.
 */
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
    RAW(SYS_tgkill, process.pid, carrier->task.tid, SIGKICK);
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

/* The tick counts CPU time, so that it does not wake a carrier that sleeps. */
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
                            ?: flexsc__open_on(&carrier->core, &settings.params, settings.choice.engine);

    carrier->core.counts = counts;
    return error;
}

static void leave_phase(void)
{
    unsigned left = __atomic_sub_fetch(&process.nr_alive, 1, __ATOMIC_SEQ_CST);

    if (!left)
        STORE(notice.carriers, NO_CARRIERS);
    else if (left == 1 && is_on_user_engine())
        kernel_wake((int *)&process.nr_alive);
}

static void set_watched(struct carrier *carrier, bool is_watched)
{
    lock(&carrier->watch_lock);
    carrier->is_watched = is_watched;
    unlock(&carrier->watch_lock);
}

static void carry(void *data)
{
    struct carrier *carrier = data;
    size_t posters_size = settings.params.pages * FLEXSC_ENTRIES_PER_PAGE * sizeof(void *);
    int tick = -1;

    carrier->posters = (struct thread **)flexsc__allocate(posters_size);
    long error = carrier->posters ? set_up(carrier) ?: start_tick(&tick) : -ENOMEM;

    STORE(carrier->answer, (int)error);
    kernel_wake(&carrier->answer);
    if (!error) {
        flexsc__set_mask(carrier_mask());
        set_watched(carrier, true);
        schedule(carrier);
        set_watched(carrier, false);
    }
    RAW(SYS_timer_delete, tick);
    if (carrier->core.nr_entries)
        flexsc__core_close(&carrier->core);
    /* Blocking all signals makes the kernel pass any pending one on to another thread. */
    flexsc__set_mask(UINT64_MAX);
    if (carrier->posters)
        RAW(SYS_munmap, carrier->posters, posters_size);
    leave_phase();
}

static void watch_over(void *unused)
{
    (void)unused;
    run_watchdog();
    leave_phase();
}

static int start_task(struct carrier *slab, void (*run)(void *))
{
    flexsc__await_task(&slab->task);
    __atomic_add_fetch(&process.nr_alive, 1, __ATOMIC_SEQ_CST);
    int error = flexsc__start_task(&slab->task, (char *)slab + SLAB_SIZE, run, slab);

    if (error)
        leave_phase();
    else
        note_own_task(slab->task.tid);
    return error;
}

static int start(struct carrier *carrier)
{
    carrier->ready.last = &carrier->ready.first;
    carrier->inbox.last = &carrier->inbox.first;
    carrier->admission = (struct admission){.queue.last = &carrier->admission.queue.first};
    carrier->jammed = false;
    carrier->fs_base = 0;
    carrier->watch = (struct watch){0};
    carrier->fingerprint = (struct fingerprint){0};
    carrier->disk_faults = 0;
    carrier->trips_weighed = carrier->tally.trips_home;
    carrier->answer = UNANSWERED;

    int error = start_task(carrier, carry);

    while (!error && LOAD(carrier->answer) == UNANSWERED)
        kernel_wait(&carrier->answer, UNANSWERED);
    return error ?: carrier->answer;
}

/* The child of a fork needs its parent's slabs, to find the descriptors of their engines. */
static struct slabs {
    char *start;
    size_t count;
} parents;

void forget_carriers(void)
{
    for (size_t i = 0; i < parents.count; i++) {
        const struct flexsc__core *core =
            &((struct carrier *)(parents.start + i * SLAB_SIZE))->core;

        if (core->user)
            flexsc__user_close_inherited(&core->doorbell);
    }
    if (parents.count)
        RAW(SYS_munmap, parents.start, parents.count * SLAB_SIZE);
    parents.count = 0;
}

static bool is_programs_thread(pid_t tid)
{
    lock(&process.lock);
    const struct thread *thread = process.youngest;

    while (thread && thread->tid != tid)
        thread = thread->older;
    unlock(&process.lock);
    return thread;
}

enum {
    RECENT_TASKS = 256
};

/* A task that is ending can still be signalled, so its ID is kept beyond its slab or its stack. */
static pid_t recent_tasks[RECENT_TASKS];

void note_own_task(pid_t tid)
{
    static unsigned count;

    STORE(recent_tasks[__atomic_fetch_add(&count, 1, __ATOMIC_RELAXED) % RECENT_TASKS], tid);
}

static bool was_own_task(pid_t tid)
{
    for (unsigned i = 0; i < LOAD(process.nr_slabs); i++)
        if (carrier_at(i)->task.tid == tid)
            return true;
    for (unsigned i = 0; i < RECENT_TASKS; i++)
        if (LOAD(recent_tasks[i]) == tid)
            return true;
    return false;
}

bool is_own_task(pid_t tid)
{
    /* A task shows in /proc before its ID can be noted, so this waits for whoever starts one. */
    if (phase() == STARTING || LOAD(process.examiner_lock) != UNLOCKED) {
        /* is_programs_thread() takes the lock under which carriers start, and so waits for them. */
        if (is_programs_thread(tid))
            return false;
        lock(&process.examiner_lock);
        unlock(&process.examiner_lock);
    }
    /* Once a task has gone, its ID can be given out, to this process or to another. */
    return tid > 0 && was_own_task(tid) && !is_programs_thread(tid) &&
           !RAW(SYS_tgkill, process.pid, tid, 0);
}

/* Lists the new slabs' meters, and moves the old ones' counts of plain calls to the process. */
static void meter_carriers(void)
{
    for (struct flexsc__meter *old = EXCHANGE(process.meter.next, NULL); old; old = old->next)
        __atomic_add_fetch(&process.meter.plain_calls, old->plain_calls, __ATOMIC_RELAXED);
    for (unsigned i = 0; i < process.nr_slabs; i++)
        flexsc__add_meter(&process.meter.next, &carrier_at(i)->meter, &carrier_at(i)->core.counts);
}

/* Slabs are never unmapped, so that a pointer to a carrier that has ended is harmless. */
static bool have_slabs(unsigned count)
{
    if (count <= process.nr_slabs)
        return true;
    char *slabs = flexsc__allocate((size_t)count * SLAB_SIZE);

    if (!slabs)
        return false;
    if (is_on_user_engine())
        parents = (struct slabs){slabs, count};
    else
        RAW(SYS_madvise, slabs, (size_t)count * SLAB_SIZE, MADV_DONTFORK);
    add_up_carriers(&process.counts, &process.tally);
    process.slabs = slabs;
    STORE(process.nr_slabs, count);
    meter_carriers();
    return true;
}

static int start_all(void)
{
    unsigned count = count_cpus();
    int error = have_slabs(count + is_on_user_engine()) ? 0 : -ENOMEM;

    if (!error)
        STORE(process.nr_carriers, count);
    begin_watch();
    for (unsigned i = 0; i < count && !error; i++)
        error = start(carrier_at(i));
    /* The last slab is the watchdog's. */
    if (!error && is_on_user_engine())
        error = start_task(carrier_at(process.nr_slabs - 1), watch_over);
    return error;
}

int start_carriers(void)
{
    /* The caller counts as alive too, so that the phase lasts even if every carrier fails. */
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

        send_nudge(carrier);
        if (LOAD(carrier->current))
            kick(carrier);
    }
}

void hold_threads_home(void)
{
    __atomic_add_fetch(&process.nr_holds, 1, __ATOMIC_SEQ_CST);
    /* This waits for any thread that is starting the carriers, since that holds the lock. */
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
