// SPDX-License-Identifier: MIT
/*
 * Calls that change what a kernel task is or may do. A thread may run on the carriers only while
 * they are no different from its home.
 */
#include <asm/prctl.h>
#include <linux/ioprio.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "home.h"
#include "members.h"
#include "report.h"

static const char DIFFERS[] = "a thread has its own credentials, limits or namespaces";
static const char SCHEDULED[] = "a thread has its own affinity, priority or scheduling policy";
static const char FILTERED[] = "a thread has a seccomp filter";

/* The only member need not resign, if the next carriers can be clones of what it becomes. */
static long change_self(struct thread *thread, struct frame *frame, const char *reason,
                        bool inherited)
{
    go_home(thread);
    lock(&process.lock);
    bool alone = thread->member && process.nr_members == 1;

    keep_stats_file();
    /* Some changes need a process of one task, and after others the carriers could not be told. */
    if (alone)
        stop_carriers();
    long result = make(&frame->call);

    if (result >= 0 && thread->member && !(alone && inherited)) {
        process.nr_staying++;
        process.why_staying = reason;
        resign_locked(thread);
        if (reason != FILTERED)
            draft_stats();
    }
    unlock(&process.lock);
    return result;
}

long make_then_stay(struct thread *thread, struct frame *frame, pid_t tid, const char *reason)
{
    if (!tid || tid == thread->tid)
        return change_self(thread, frame, reason, false);

    go_home(thread);
    lock(&process.lock);
    long result = make(&frame->call);

    if (result >= 0)
        banish(tid, reason);
    unlock(&process.lock);
    return result;
}

long route_stay(struct thread *thread, struct frame *frame)
{
    return change_self(thread, frame, "a thread uses signalfd, rseq or its task's own registers",
                       false);
}

long route_all_stay(struct thread *thread, struct frame *frame)
{
    go_home(thread);
    lock(&process.lock);
    long result = make(&frame->call);

    if (result >= 0) {
        banish(0, frame->call.nr == SYS_pkey_alloc ? "it uses protection keys"
                                                   : "it uses userfaultfd");
        draft_stats();
    }
    unlock(&process.lock);
    return result;
}

long route_own_change(struct thread *thread, struct frame *frame)
{
    uint32_t nr = frame->call.nr;

    /* These three are also the way to ask, and cannot fail. */
    if ((nr == SYS_personality || nr == SYS_setfsuid || nr == SYS_setfsgid) &&
        (int)frame->call.args[0] == -1)
        return NATIVE;
    return change_self(thread, frame, DIFFERS, true);
}

/*
 * libc makes these calls in every thread that it knows: in the others from a signal handler, and
 * last in the caller. Through syscall(), they change one thread alone.
 */
long route_credentials(struct thread *thread, struct frame *frame)
{
    const struct flexsc__call *call = &frame->call;

    if (frame->site >= settings.syscall_function && frame->site < settings.syscall_function_end)
        return route_own_change(thread, frame);
    if (thread->in_setxid_handler)
        return NATIVE;

    go_home(thread);
    lock(&process.lock);
    keep_stats_file();
    long result = RAW(call->nr, call->args[0], call->args[1], call->args[2]);

    if (!result)
        order_carriers(call);
    unlock(&process.lock);
    return result;
}

/* A filter that was not written for FlexSC may well kill a task that tries it. */
long route_seccomp(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;

    /* Libraries ask what is supported by passing no filter. */
    if (args[0] > SECCOMP_SET_MODE_FILTER || (args[0] == SECCOMP_SET_MODE_FILTER && !args[2]))
        return NATIVE;
    if (!(args[1] & SECCOMP_FILTER_FLAG_TSYNC))
        return change_self(thread, frame, FILTERED, false);

    go_home(thread);
    recall_all();
    long result = make(&frame->call);

    /* Without a listener, a positive result is the thread that could not follow. */
    if (!result || (result > 0 && (args[1] & SECCOMP_FILTER_FLAG_NEW_LISTENER)))
        banish(0, FILTERED);
    end_recall();
    return result;
}

/* For a change after which the runtime itself could not go on. */
static long stay_before(struct thread *thread)
{
    lock(&process.lock);
    banish(thread->tid, "a thread has its own thread pointer or dispatches its own calls");
    unlock(&process.lock);
    return NATIVE;
}

long route_prctl(struct thread *thread, struct frame *frame)
{
    int option = (int)frame->call.args[0];

    if (frame->call.nr == SYS_arch_prctl && option == ARCH_SET_FS)
        return stay_before(thread);
    if (frame->call.nr == SYS_arch_prctl)
        return option == ARCH_SET_GS || option == ARCH_SET_CPUID ? route_stay(thread, frame)
                                                                 : NATIVE;

    switch (option) {
    case PR_SET_SECCOMP:
        return change_self(thread, frame, FILTERED, false);
    case PR_SET_SYSCALL_USER_DISPATCH:
        return stay_before(thread);
    case PR_SET_TSC:
        return route_stay(thread, frame);
    case PR_CAP_AMBIENT:
        if (frame->call.args[1] == PR_CAP_AMBIENT_IS_SET)
            return NATIVE;
        return route_own_change(thread, frame);
    case PR_CAPBSET_DROP:
    case PR_SET_KEEPCAPS:
    case PR_SET_NO_NEW_PRIVS:
    case PR_SET_SECUREBITS:
    case PR_SET_SPECULATION_CTRL:
    case PR_SET_TIMERSLACK:
        return route_own_change(thread, frame);
    default:
        return NATIVE;
    }
}

/* These calls name their thread, which may be another. */
long route_scheduling(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;
    uint32_t nr = frame->call.nr;
    bool by_kind = nr == SYS_setpriority || nr == SYS_ioprio_set;
    pid_t tid = (pid_t)args[by_kind];

    if (by_kind && (int)args[0] != (nr == SYS_setpriority ? PRIO_PROCESS : IOPRIO_WHO_PROCESS))
        return NATIVE;

    /* The carriers' scheduler knows nothing of policies. */
    if ((!tid || tid == thread->tid) && (by_kind || nr == SYS_sched_setaffinity))
        return change_self(thread, frame, SCHEDULED, true);
    return make_then_stay(thread, frame, tid, SCHEDULED);
}
