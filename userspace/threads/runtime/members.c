// SPDX-License-Identifier: MIT
/*
 * The list of threads, from clone to exit. Members are those that may run on the carriers. When the
 * last one leaves, the carriers stop, so they neither outlive the program nor keep its old rights.
 */
#include <linux/sched.h>

#include "entry.h"
#include "home.h"
#include "members.h"
#include "report.h"
#include "signals.h"
#include "tls.h"

#define THREAD_FLAGS (CLONE_VM | CLONE_THREAD | CLONE_SETTLS)

enum {
    MAX_REFUSALS = 50
};

struct process process;
struct settings settings;
__thread struct thread this_thread;

static void enrol(struct thread *thread)
{
    thread->known = true;
    thread->younger = NULL;
    thread->older = process.youngest;
    if (thread->older)
        thread->older->younger = thread;
    process.youngest = thread;
    process.nr_members += thread->member;
}

static void strike_off(struct thread *thread)
{
    *(thread->younger ? &thread->younger->older : &process.youngest) = thread->older;
    if (thread->older)
        thread->older->younger = thread->younger;
    thread->known = false;
    if (process.some_tid == thread->tid)
        STORE(process.some_tid, process.youngest ? process.youngest->tid : 0);
}

/* At the first call of a process, which may be the child of a fork. */
void adopt(struct thread *thread)
{
    process.pid = (pid_t)RAW(SYS_getpid);
    process.some_tid = thread->tid = (pid_t)RAW(SYS_gettid);
    thread->lent = NOT_LENT;
    thread->selector = 0;
    thread->ns_on_carriers = 0;
    forget_selectors();
    enrol(thread);
    draft_stats();
}

/* A child of vfork runs on its parent's TLS, and must leave the runtime's state alone. */
bool is_borrower(struct thread *thread)
{
    if (RAW(SYS_gettid) != thread->tid)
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

void resign_locked(struct thread *thread)
{
    __atomic_and_fetch(&thread->attention, ~BANISHED, __ATOMIC_SEQ_CST);
    if (thread->member && !--process.nr_members)
        stop_carriers();
    thread->member = false;
}

void resign(struct thread *thread)
{
    lock(&process.lock);
    resign_locked(thread);
    unlock(&process.lock);
}

void banish(pid_t tid, const char *reason)
{
    for (struct thread *thread = process.youngest; thread; thread = thread->older) {
        if (!thread->member || (tid && thread->tid != tid) || (LOAD(thread->attention) & BANISHED))
            continue;
        process.nr_staying++;
        process.why_staying = reason;
        call_attention(thread, BANISHED);
    }
}

/*
 * After EAGAIN: ends the carriers and their syscall threads, which the limit on tasks counts too.
 * Returns whether to try again. They are counted for a moment after they have gone.
 */
static bool made_room(struct thread *thread)
{
    if (!thread->refusals && !LOAD(process.nr_carriers))
        return false;
    if (thread->refusals++) {
        pause_briefly();
    } else {
        give_way();
        recall_all();
        end_recall();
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
        process.threaded = true;
    }
    lock(&process.lock);
    child->member = parent->member && !(LOAD(parent->attention) & BANISHED);
    child->continuation = frame->instruction + 2;
    grant_grace(child, GRACE);
    enrol(child);

    long tid = clone_thread(&frame->call);

    if (tid > 0) {
        child->tid = (pid_t)tid;
    } else {
        process.nr_members -= child->member;
        strike_off(child);
    }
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
    if (again ? made_room(thread) : LOAD(process.nr_carriers)) {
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
    /* Otherwise the child would inherit the mask that holds other signals back. */
    if (signalled(thread))
        return RESTART;
    if ((flags & THREAD_FLAGS) == THREAD_FLAGS)
        return plausible(tls) ? create_somehow(thread, frame, tls) : NATIVE;

    if ((flags & (CLONE_VM | CLONE_SETTLS)) == CLONE_VM && thread->lent != LENT_FOR_GOOD) {
        thread->tid = (pid_t)RAW(SYS_gettid);
        thread->lent = flags & CLONE_VFORK ? LENT_UNTIL_EXEC : LENT_FOR_GOOD;
        if (thread->lent == LENT_FOR_GOOD)
            resign(thread);
    }
    return flags & CLONE_SETTLS ? NATIVE : watch_spawn(thread, frame);
}

long route_exit(struct thread *thread, struct frame *frame)
{
    go_home(thread);
    free_home(thread);

    lock(&process.lock);
    resign_locked(thread);
    if (thread->known)
        strike_off(thread);
    bool last = !process.youngest;

    unlock(&process.lock);
    if (last)
        report_stats();
    (void)frame;
    return NATIVE;
}
