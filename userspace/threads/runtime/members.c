// SPDX-License-Identifier: MIT
/* The list of threads, from clone to exit. A member is a thread that may use the carriers. */
#include <linux/sched.h>

#include "entry.h"
#include "home.h"
#include "likeness.h"
#include "members.h"
#include "report.h"
#include "signals.h"
#include "tls.h"
#include "trial.h"

#define THREAD_FLAGS (CLONE_VM | CLONE_THREAD | CLONE_SETTLS)

enum {
    MAX_REFUSALS = 100,
    /* A thread that differs from the carriers asks again after this many calls. */
    PATIENCE = 1024,
    USERS_PATIENCE = 16 * PATIENCE,
};

struct process process;
struct settings settings;
struct flexsc__stats_file stats_file;
struct flexsc_notice notice;
const char *why_all_stay;
__thread struct thread this_thread __attribute__((tls_model("initial-exec")));

static void enrol(struct thread *thread)
{
    thread->known = true;
    thread->younger = NULL;
    thread->older = process.youngest;
    if (thread->older)
        thread->older->younger = thread;
    process.youngest = thread;
    STORE(process.nr_threads, process.nr_threads + 1);
}

static void strike_off(struct thread *thread)
{
    *(thread->younger ? &thread->younger->older : &process.youngest) = thread->older;
    if (thread->older)
        thread->older->younger = thread->younger;
    if (process.next_to_check == thread)
        process.next_to_check = thread->older;
    thread->known = false;
    STORE(process.nr_threads, process.nr_threads - 1);
    if (process.some_tid == thread->tid)
        STORE(process.some_tid, process.youngest ? process.youngest->tid : 0);
}

/* Sets up the runtime at the first call of a process, which may be the child of a fork. */
void adopt(struct thread *thread)
{
    notice.carriers = NO_CARRIERS;
    process.pid = (pid_t)RAW(SYS_getpid);
    process.some_tid = thread->tid = (pid_t)RAW(SYS_gettid);
    thread->lent = NOT_LENT;
    thread->selector = 0;
    thread->ns_on_carriers = 0;
    thread->patience = 0;
    forget_selectors();
    forget_carriers();
    forget_trial();
    enrol(thread);
    begin_account(thread);
}

/*
 * Whether the caller is a child, as of vfork(), that runs on this thread's TLS. Such a child must
 * leave the runtime's state alone.
 */
bool is_borrower(struct thread *thread)
{
    if (thread->lent == LENT_UNTIL_RETURN || RAW(SYS_gettid) != thread->tid)
        return true;
    if (thread->lent == LENT_UNTIL_EXEC)
        thread->lent = NOT_LENT;
    return false;
}

struct thread *find_thread(pid_t tid)
{
    struct thread *thread = process.youngest;

    while (thread && thread->tid != tid)
        thread = thread->older;
    return thread;
}

static void count_as_staying(struct thread *thread, const char *reason)
{
    if (!EXCHANGE(thread->has_stayed, true))
        __atomic_add_fetch(&process.nr_staying, 1, __ATOMIC_RELAXED);
    STORE(process.why_staying, reason);
    STORE(process.next_draft, 0);
    show_reason();
}

void note_difference(struct thread *thread, long differences)
{
    const long for_good = FLEXSC_DIFFERS_REAL_TIME | FLEXSC_DIFFERS_IN_REGISTERS;

    /* If the process's only thread has changed, replace the carriers with new clones of it. */
    if (LOAD(process.nr_threads) == 1 && !(differences & for_good) &&
        !EXCHANGE(thread->has_renewed, true)) {
        dismiss_carriers();
        return;
    }
    stay_for_a_while(thread, differences);
}

void stay_for_a_while(struct thread *thread, long differences)
{
    if (differences & FLEXSC_DIFFERS_REAL_TIME)
        STORE(has_real_time_threads, true);
    thread->patience = is_on_user_engine() ? USERS_PATIENCE : PATIENCE;
    count_as_staying(thread, differences & FLEXSC_DIFFERS_IN_RIGHTS ? OWN_RIGHTS
                             : differences & FLEXSC_DIFFERS_IN_REGISTERS
                                 ? "a thread uses rseq or its task's own registers"
                                 : "a thread has its own affinity, priority, policy or cgroup");
}

/* Recalls a thread, for good if there is a reason. The lock keeps it from exiting meanwhile. */
static void fetch(pid_t tid, const char *reason)
{
    lock(&process.lock);
    struct thread *thread = find_thread(tid);

    if (thread && reason) {
        STORE(thread->member, false);
        count_as_staying(thread, reason);
        draft_stats();
    }
    if (thread && thread != &this_thread && !is_confined(&this_thread)) {
        call_attention(thread, RECALLED);
        for (int i = 0; i < MAX_REFUSALS && LOAD(thread->state) == RUNNING; i++)
            pause_briefly();
    }
    unlock(&process.lock);
}

void recall(pid_t tid)
{
    fetch(tid, NULL);
}

void keep_home(pid_t tid, const char *reason)
{
    fetch(tid, reason);
}

void keep_all_home(const char *reason)
{
    if (EXCHANGE(why_all_stay, reason) || is_confined(&this_thread))
        return;
    end_carriers();
    lock(&process.lock);
    draft_stats();
    unlock(&process.lock);
}

static bool has_tasks_of_its_own(void)
{
    return phase() != NO_CARRIERS || (is_on_user_engine() && process.threaded);
}

/*
 * After a clone fails with EAGAIN, this ends the carriers and their syscall threads, which count
 * against the limit on tasks. Returns whether to try again. That may take several tries, since
 * tasks are still counted for a moment after they exit.
 */
static bool made_room(struct thread *thread)
{
    if (is_confined(thread) || (!thread->refusals && !has_tasks_of_its_own()))
        return false;
    if (thread->refusals++) {
        pause_briefly();
    } else {
        give_way_for_long("tasks or memory were short");
        end_carriers();
    }
    return thread->refusals < MAX_REFUSALS;
}

/* The lock is held throughout, so that the child cannot exit before it is fully listed. */
static long create(struct thread *parent, struct frame *frame, uintptr_t tls)
{
    struct thread *child = (struct thread *)(tls + settings.tls_offset);
    bool first = !process.threaded;

    if (first) {
        wrap_handlers();
        if (is_on_user_engine() && !is_confined(parent))
            note_first_rights();
        process.threaded = true;
    }
    lock(&process.lock);
    child->member = LOAD(parent->member);
    child->is_filtered = is_confined(parent);
    child->continuation = frame->instruction + 2;
    grant_allowance(child, settings.allowance);
    enrol(child);

    long tid = clone_thread(&frame->call);

    if (tid > 0)
        STORE(child->tid, (pid_t)tid);
    else
        strike_off(child);
    if (first)
        draft_stats();
    unlock(&process.lock);
    return tid;
}

static long create_somehow(struct thread *parent, struct frame *frame, uintptr_t tls)
{
    long tid;

    parent->refusals = 0;
    do
        tid = create(parent, frame, tls);
    while (tid == -EAGAIN && made_room(parent));
    return tid;
}

/* A child of vfork must not return through the runtime, so spawn() looks at the result. */
static long watch_spawn(struct thread *thread, struct frame *frame)
{
    bool again = EXCHANGE(thread->refused, false);

    if (!again)
        thread->refusals = 0;
    if (thread->lent == LENT_UNTIL_RETURN || (again ? made_room(thread) : has_tasks_of_its_own())) {
        thread->continuation = frame->instruction + 2;
        frame->instruction = spawn;
    }
    return NATIVE;
}

long route_clone(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;
    uint64_t flags = args[0], tls = args[4];

    if (frame->call.nr == SYS_vfork) {
        flags = CLONE_VM | CLONE_VFORK;
    } else if (frame->call.nr == SYS_clone3) {
        if (!plausible(args[0]) || args[1] < CLONE_ARGS_SIZE_VER0)
            return NATIVE;
        flags = ((const struct clone_args *)args[0])->flags;
        tls = ((const struct clone_args *)args[0])->tls;
    }

    go_home(thread);
    /* Deliver the held signal first, or the child would inherit the mask that blocks all others. */
    if (signalled(thread))
        return RESTART;
    if ((flags & THREAD_FLAGS) == THREAD_FLAGS)
        return plausible(tls) ? create_somehow(thread, frame, tls) : NATIVE;

    /* The child will have the filter too, and there are no wrapped handlers for it to disturb. */
    if (is_confined(thread) && !process.threaded)
        return NATIVE;
    bool lends = (flags & (CLONE_VM | CLONE_SETTLS)) == CLONE_VM && thread->lent != LENT_FOR_GOOD;

    if (lends && (flags & CLONE_VFORK) && is_confined(thread)) {
        thread->lent = LENT_UNTIL_RETURN;
    } else if (lends) {
        thread->tid = (pid_t)RAW(SYS_gettid);
        thread->lent = flags & CLONE_VFORK ? LENT_UNTIL_EXEC : LENT_FOR_GOOD;
        if (thread->lent == LENT_FOR_GOOD)
            STORE(thread->member, false);
    }
    return flags & CLONE_SETTLS ? NATIVE : watch_spawn(thread, frame);
}

long route_exit(struct thread *thread, struct frame *frame)
{
    go_home(thread);
    free_home(thread);
    hand_in_calls(thread);

    lock(&process.lock);
    if (thread->known)
        strike_off(thread);
    bool last = !process.youngest;

    unlock(&process.lock);
    /* The carriers must end with the last thread, or they would keep the process alive. */
    if (last && !is_confined(thread))
        end_carriers();
    if (last)
        report_stats();
    (void)frame;
    return NATIVE;
}
