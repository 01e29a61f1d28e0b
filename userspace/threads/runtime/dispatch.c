// SPDX-License-Identifier: MIT
/* Where each of libc's system calls goes. One that has no route runs at home. */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "entry.h"
#include "home.h"
#include "members.h"
#include "report.h"
#include "signals.h"
#include "signatures.h"
#include "trial.h"

/* These calls are not worth leaving home for: libc makes them as it creates and ends threads. */
long route_memory(struct thread *thread, struct frame *frame)
{
    return thread->carrier ? route_post(thread, frame) : NATIVE;
}

static long route_again_at_home(struct thread *thread, struct frame *frame)
{
    (void)thread, (void)frame;
    return RESTART;
}

/* Every call that is_send() names has this route, so no other call pays for trials. */
static long route_send(struct thread *thread, struct frame *frame)
{
    if (unlikely(LOAD(process.trial)))
        count_send(thread);
    return route_post(thread, frame);
}

static long route_polling(struct thread *thread, struct frame *frame)
{
    uint32_t nr = frame->call.nr;
    int mask = nr == SYS_ppoll ? 3 : nr == SYS_pselect6 ? 5 : 4;

    if (frame->call.args[mask])
        return NATIVE;
    return (nr == SYS_epoll_pwait ? route_timed_poll : route_post)(thread, frame);
}

static long route_fcntl(struct thread *thread, struct frame *frame)
{
    unsigned command = frame->call.args[1];
    bool brief =
        command == F_GETFD || command == F_SETFD || command == F_GETFL || command == F_SETFL;

    /* With O_ASYNC, a terminal sends its signals to the task that set the flag. */
    if (command == F_SETFL && (frame->call.args[2] & O_ASYNC))
        return NATIVE;
    /* A wait for a lock could not be moved home when the carriers end. */
    if (command == F_SETLKW || command == F_OFD_SETLKW)
        return NATIVE;
    return (brief ? route_brief : route_post)(thread, frame);
}

/* Only these requests are posted, since a driver may tie any other to the calling thread. */
static long route_ioctl(struct thread *thread, struct frame *frame)
{
    unsigned request = frame->call.args[1];

    return request == FIONREAD || request == FIONBIO || request == FIOCLEX || request == FIONCLEX
               ? route_post(thread, frame)
               : NATIVE;
}

static long route_id(struct thread *thread, struct frame *frame)
{
    pid_t tid = LOAD(thread->tid);

    if (!thread->known || !tid)
        return NATIVE;
    return frame->call.nr == SYS_gettid ? tid : process.pid;
}

/* The draft of the statistics is withdrawn, since the next program writes a line of its own. */
static long route_exec(struct thread *thread, struct frame *frame)
{
    (void)frame;
    go_home(thread);
    withdraw_draft();
    return NATIVE;
}

static long route_exit_group(struct thread *thread, struct frame *frame)
{
    (void)thread;
    report_stats();
    return RAW(SYS_exit_group, frame->call.args[0]);
}

/* The classes of calls.def. */
enum {
    INSTANT = 1,
    QUICK = 0,
    WAITS = 0,
    PARKS = 0,
    TRIED = 0
};

/* Later entries override the kernel's list of what can be posted. */
#pragma GCC diagnostic ignored "-Woverride-init"
static route *const routes[NR_ROUTES] = {
#define ALLOW(name, class, ...) [__NR_##name] = (class) & INSTANT ? route_brief : route_post,
#define ALLOW_UNLESS(name, ...) [__NR_##name] = route_post,
#define REFUSE(...)
#include "flexsc/calls.def"

    [SYS_write] = route_send,
    [SYS_writev] = route_send,
    [SYS_sendto] = route_send,
    [SYS_sendmsg] = route_send,
    [SYS_sendmmsg] = route_send,
    [SYS_sendfile] = route_send,

    [SYS_openat] = route_post_path,
    [SYS_readlink] = route_post_path,
    [SYS_readlinkat] = route_post_path,
    [SYS_close] = route_close,
    [SYS_close_range] = route_close,
    [SYS_dup2] = route_close,
    [SYS_dup3] = route_close,
    [SYS_ioctl] = route_ioctl,
    [SYS_listen] = route_listen,
    [SYS_fcntl] = route_fcntl,
    [SYS_getsockname] = route_brief,
    [SYS_getpeername] = route_brief,
    [SYS_poll] = route_timed_poll,
    [SYS_epoll_wait] = route_timed_poll,
    [SYS_ppoll] = route_polling,
    [SYS_pselect6] = route_polling,
    [SYS_epoll_pwait] = route_polling,
    /* These waits could not be moved home, so they would keep the carriers from ending. */
    [SYS_epoll_pwait2] = NULL,
    [SYS_flock] = NULL,
    [SYS_mq_timedreceive] = NULL,
    [SYS_msgrcv] = NULL,
    [SYS_semop] = NULL,
    [SYS_semtimedop] = NULL,

    [SYS_mmap] = route_mmap,
    [SYS_munmap] = route_munmap,
    [SYS_mprotect] = route_memory,
    [SYS_madvise] = route_memory,

    /* A signal that these send or wait for must be handled before they return. */
    [SYS_kill] = NULL,
    [SYS_pidfd_send_signal] = NULL,
    [SYS_wait4] = NULL,
    [SYS_waitid] = NULL,
    /* libc traps only for the clocks that the vDSO lacks. */
    [SYS_clock_gettime] = NULL,
    [SYS_clock_getres] = NULL,

    [SYS_getrusage] = route_rusage,
    [SYS_setitimer] = route_itimer,
    [SYS_timer_create] = route_timer,
    [SYS_perf_event_open] = route_perf_event,

    [SYS_futex] = route_futex,
    [SYS_nanosleep] = route_sleep,
    [SYS_clock_nanosleep] = route_sleep,
    [SYS_sched_yield] = route_yield,
    [SYS_getpid] = route_id,
    [SYS_gettid] = route_id,

    [SYS_rt_sigaction] = route_sigaction,
    [SYS_tkill] = route_signal_task,
    [SYS_tgkill] = route_signal_task,
    [SYS_rt_tgsigqueueinfo] = route_signal_task,
    [SYS_clone] = route_clone,
    [SYS_clone3] = route_clone,
    [SYS_vfork] = route_clone,
    [SYS_execve] = route_exec,
    [SYS_execveat] = route_exec,
    [SYS_exit] = route_exit,
    [SYS_exit_group] = route_exit_group,

    [SYS_setuid] = route_credentials,
    [SYS_setgid] = route_credentials,
    [SYS_setreuid] = route_credentials,
    [SYS_setregid] = route_credentials,
    [SYS_setresuid] = route_credentials,
    [SYS_setresgid] = route_credentials,
    [SYS_setgroups] = route_credentials,

    [SYS_landlock_restrict_self] = route_own_change,
    [SYS_unshare] = route_own_change,
    [SYS_setns] = route_own_change,
    [SYS_capset] = route_own_change,
    [SYS_prctl] = route_filter,
    [SYS_seccomp] = route_filter,

    [SYS_sched_setaffinity] = route_scheduling,
    [SYS_sched_setscheduler] = route_scheduling,
    [SYS_sched_setparam] = route_scheduling,
    [SYS_sched_setattr] = route_scheduling,
    [SYS_setpriority] = route_scheduling,
    [SYS_ioprio_set] = route_scheduling,

    /* A poll of a signalfd looks at the signals of the task that makes it. */
    [SYS_signalfd] = route_all_stay,
    [SYS_signalfd4] = route_all_stay,
    /*
     * A switch does not save the rights to protection keys. With userfaultfd, a fault could block
     * the very carrier that has to run the thread that serves it.
     */
    [SYS_pkey_alloc] = route_all_stay,
    [SYS_userfaultfd] = route_all_stay,
};

_Alignas(64) uint32_t traps_at_home[NR_ROUTES / 32];

void let_trap_at_home(uint32_t nr, bool lets)
{
    if (lets)
        __atomic_or_fetch(&traps_at_home[nr / 32], 1U << nr % 32, __ATOMIC_RELAXED);
    else
        __atomic_and_fetch(&traps_at_home[nr / 32], ~(1U << nr % 32), __ATOMIC_RELAXED);
}

void find_plain_calls(void)
{
    for (unsigned nr = 0; nr < NR_ROUTES; nr++) {
        route *follow = routes[nr];

        if (follow == route_post || follow == route_send || follow == route_post_path ||
            follow == route_brief || follow == route_timed_poll || follow == route_fcntl ||
            follow == route_ioctl || (follow == route_close && !is_on_user_engine()))
            let_trap_at_home(nr, true);
    }
}

void attend(struct thread *thread)
{
    while (LOAD(thread->attention)) {
        enter_runtime(thread);
        go_home(thread);
        __atomic_and_fetch(&thread->attention, ~(RECALLED | DISPLACED), __ATOMIC_SEQ_CST);
        raise_sample(thread);
        __atomic_store_n(&thread->busy, false, __ATOMIC_SEQ_CST);
        if (signalled(thread))
            deliver_held(thread);
    }
}

void dispatch(struct frame *frame)
{
    struct thread *thread = &this_thread;
    long result;

    if (unlikely(!process.pid)) {
        /* In the child of a thread that has a filter, every call traps unchanged. */
        if (is_confined(thread))
            return;
        adopt(thread);
    }
    if (unlikely(thread->lent) && is_borrower(thread))
        return;
    /*
     * A child that was cloned without libc, as LeakSanitizer's is, shares this TLS but is no
     * carrier. The second load tells it from a thread that was evicted after the first.
     */
    if (LOAD(thread->carrier) && unlikely(!is_marked_as_carrier()) && LOAD(thread->carrier))
        return;

    do {
        route *follow = likely(frame->call.nr < NR_ROUTES) ? routes[frame->call.nr] : NULL;

        enter_runtime(thread);
        if (unlikely(gs_base()))
            follow = thread->carrier ? route_again_at_home : follow;
        result = likely(follow) ? follow(thread, frame) : NATIVE;
        if (likely(result > RESTART)) {
            thread->site = NULL;
            frame->result = result;
            frame->instruction += 2;
            leave_runtime(thread);
            return;
        }
        if (unlikely(thread->carrier))
            go_home(thread);
        if (result == NATIVE)
            count_call_at_home(thread);
        leave_runtime(thread);
    } while (result == RESTART);

    thread->native_nr = frame->call.nr;
    thread->native_instruction = frame->instruction;
}
