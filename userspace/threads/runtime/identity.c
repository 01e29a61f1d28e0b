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

#include "runtime.h"

/* The carriers cannot follow this change, nor be started afresh after it. */
long route_stay(struct thread *thread, struct frame *frame)
{
    (void)frame;
    go_home(thread);
    resign(thread);
    return NATIVE;
}

long route_all_stay(struct thread *thread, struct frame *frame)
{
    lock(&process.lock);
    banish(0);
    unlock(&process.lock);
    return route_stay(thread, frame);
}

/* The only member need not resign: the next carriers will be clones of what it becomes. */
long route_own_change(struct thread *thread, struct frame *frame)
{
    go_home(thread);
    lock(&process.lock);
    bool alone = thread->member && process.nr_members == 1;

    keep_stats_file();
    if (alone)
        stop_carriers();
    unlock(&process.lock);
    return alone ? NATIVE : route_stay(thread, frame);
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
    return (args[1] & SECCOMP_FILTER_FLAG_TSYNC ? route_all_stay : route_stay)(thread, frame);
}

long route_prctl(struct thread *thread, struct frame *frame)
{
    int option = (int)frame->call.args[0];

    if (frame->call.nr == SYS_arch_prctl)
        return option == ARCH_SET_GS || option == ARCH_SET_FS || option == ARCH_SET_CPUID
                   ? route_stay(thread, frame)
                   : NATIVE;

    switch (option) {
    case PR_SET_SECCOMP:
    case PR_SET_SYSCALL_USER_DISPATCH:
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

    lock(&process.lock);
    bool own = !tid || tid == thread->tid;

    if (!own)
        banish(tid);
    unlock(&process.lock);
    if (!own)
        return NATIVE;
    /* The carriers' scheduler knows nothing of policies. */
    return (by_kind || nr == SYS_sched_setaffinity ? route_own_change : route_stay)(thread, frame);
}
