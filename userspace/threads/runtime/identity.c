// SPDX-License-Identifier: MIT
/*
 * Calls that change a kernel task's rights or scheduling. Safety does not depend on listing them
 * all: each runs at home, and a thread is compared with a carrier before it runs there. The routes
 * here are for what that comparison cannot see, and for changes that must not wait for the next
 * one.
 */
#include <linux/ioprio.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "home.h"
#include "members.h"
#include "report.h"

enum {
    /* Tasks are still counted for a moment after they have exited. */
    TRIES_WHILE_TASKS_GO = 50,
    PAUSES_FOR_A_FILTER = 2000,
};

bool has_real_time_threads;
static bool inherits_priorities;

long make_then_stay(struct thread *thread, struct frame *frame, pid_t tid, const char *reason)
{
    go_home(thread);
    long result = make(&frame->call);

    if (result >= 0)
        keep_home(tid ?: thread->tid, reason);
    return result;
}

long route_all_stay(struct thread *thread, struct frame *frame)
{
    go_home(thread);
    long result = make(&frame->call);

    if (result >= 0)
        keep_all_home(frame->call.nr == SYS_pkey_alloc    ? "it uses protection keys"
                      : frame->call.nr == SYS_userfaultfd ? "it uses userfaultfd"
                                                          : "it uses signalfd");
    return result;
}

/* The thread may be about to lose the right to open the file of statistics. */
long route_own_change(struct thread *thread, struct frame *frame)
{
    go_home(thread);
    keep_stats_file();
    /* Without kcmp(), an unshared working directory would look shared until one side changed. */
    if (is_on_user_engine() && LOAD(process.nr_threads) > 1 && frame->call.nr == SYS_unshare &&
        frame->call.args[0])
        return make_then_stay(thread, frame, 0, OWN_RIGHTS);
    if (LOAD(process.nr_threads) > 1 || phase() == NO_CARRIERS || is_confined(thread))
        return NATIVE;

    /* Some changes need a process of one task, and no carrier should keep the old rights. */
    end_carriers();
    long result = make(&frame->call);

    for (int i = 0; result == -EINVAL && i < TRIES_WHILE_TASKS_GO; i++) {
        pause_briefly();
        result = make(&frame->call);
    }
    return result;
}

/*
 * libc makes these calls in every thread that it knows: in the others from a signal handler, and
 * last in the caller. The carriers end meanwhile, and the next ones have the new credentials.
 */
long route_credentials(struct thread *thread, struct frame *frame)
{
    if (thread->in_setxid_handler) {
        if (!is_confined(thread) && !EXCHANGE(process.changing_credentials, true))
            hold_threads_home();
        return NATIVE;
    }
    if (!LOAD(process.changing_credentials))
        return route_own_change(thread, frame);

    go_home(thread);
    keep_stats_file();
    if (!is_confined(thread))
        await_no_carriers();
    long result = make(&frame->call);

    if (EXCHANGE(process.changing_credentials, false))
        let_threads_leave();
    return result;
}

static bool installs_filter(long nr, uint64_t first)
{
    return nr == SYS_prctl ? (int)first == PR_SET_SECCOMP
                           : nr == SYS_seccomp && (unsigned)first <= SECCOMP_SET_MODE_FILTER;
}

static bool is_for_all(long nr, uint64_t second)
{
    return nr == SYS_seccomp && (second & SECCOMP_FILTER_FLAG_TSYNC);
}

void announce_filter(const struct thread *thread, bool for_all)
{
    STORE(notice.threads[thread->tid % FLEXSC_NOTICE_THREADS], true);
    STORE(notice.any_thread, true);
    if (for_all)
        EXCHANGE(notice.all_threads, true);
}

void await_no_tasks(void)
{
    for (int i = 0;
         i < PAUSES_FOR_A_FILTER && (phase() != NO_CARRIERS || LOAD(process.nr_examining)); i++) {
        dismiss_carriers();
        pause_briefly();
    }
}

void note_raw_call(struct thread *thread, long nr, uint64_t first, uint64_t second)
{
    if (!is_on_user_engine() || !installs_filter(nr, first))
        return;
    thread->is_confining = is_for_all(nr, second);
    announce_filter(thread, thread->is_confining);
}

/* Libraries probe seccomp with calls that fail, so a failure withdraws the notice. */
static long announce_and_make(struct thread *thread, const struct flexsc__call *call)
{
    uint8_t *own = &notice.threads[thread->tid % FLEXSC_NOTICE_THREADS];
    bool for_all = is_for_all(call->nr, call->args[1]);

    lock(&process.filter_lock);
    const uint8_t before[] = {*own, notice.any_thread, notice.all_threads};

    announce_filter(thread, for_all);
    if (for_all && !before[2])
        await_no_tasks();
    long result = make(call);

    if (result < 0) {
        STORE(notice.all_threads, before[2]);
        STORE(*own, before[0]);
        STORE(notice.any_thread, before[1]);
    }
    unlock(&process.filter_lock);
    return result;
}

/* Writes the statistics before a filter is installed, since that may forbid it afterwards. */
long route_filter(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;

    if (is_on_user_engine() && frame->call.nr == SYS_prctl &&
        (int)args[0] == PR_SET_SYSCALL_USER_DISPATCH)
        return make_then_stay(thread, frame, 0, "a thread uses syscall user dispatch");
    if (!installs_filter(frame->call.nr, args[0]))
        return NATIVE;
    go_home(thread);
    draft_before_filter();
    return is_on_user_engine() ? announce_and_make(thread, &frame->call) : NATIVE;
}

bool is_real_time(pid_t tid)
{
    long policy = RAW(SYS_sched_getscheduler, tid) & ~SCHED_RESET_ON_FORK;

    return policy == SCHED_FIFO || policy == SCHED_RR || policy == SCHED_DEADLINE;
}

/*
 * A lock's holder inherits a priority only on its own kernel task. If it were on a carrier, a
 * real-time thread of lower priority could keep that carrier, and so the holder, from running.
 */
static void check_for_real_time(pid_t tid)
{
    if (is_real_time(tid))
        STORE(has_real_time_threads, true);
    if (LOAD(has_real_time_threads) && LOAD(inherits_priorities))
        keep_all_home("it has real-time threads and priority-inheriting locks");
}

/* libc makes such a call as a probe when it first sets up a priority-inheriting lock. */
long route_priority_inheritance(struct thread *thread, struct frame *frame)
{
    (void)frame;
    STORE(inherits_priorities, true);
    go_home(thread);
    if (process.threaded && !is_confined(thread))
        check_for_real_time(0);
    return NATIVE;
}

/* These calls can name another thread, which then has to be recalled from its carrier. */
long route_scheduling(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;
    uint32_t nr = frame->call.nr;
    bool by_kind = nr == SYS_setpriority || nr == SYS_ioprio_set;
    pid_t tid = (pid_t)args[by_kind];

    if (is_confined(thread) ||
        (by_kind && (int)args[0] != (nr == SYS_setpriority ? PRIO_PROCESS : IOPRIO_WHO_PROCESS)))
        return NATIVE;

    go_home(thread);
    long result = make(&frame->call);

    if (result >= 0 && tid && tid != thread->tid)
        recall(tid);
    if (result >= 0 && (nr == SYS_sched_setscheduler || nr == SYS_sched_setattr))
        check_for_real_time(tid);
    return result;
}
