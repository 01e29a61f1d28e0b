// SPDX-License-Identifier: MIT
/*
 * The kernel charges a thread's CPU time to its carrier. This file credits that time to the thread,
 * and passes on the signals of CPU-time timers.
 */
#include <sys/resource.h>
#include <sys/time.h>

#include "deadlines.h"
#include "home.h"
#include "members.h"
#include "signals.h"

/* As the kernel's own ticks do, this charges whoever is running for the whole interval. */
uint64_t charge_tick(struct carrier *carrier)
{
    struct timespec now;

    if (!carrier->current || RAW(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &now))
        return 0;
    uint64_t ns = to_ns(&now) - EXCHANGE(carrier->watch.cpu_ns, to_ns(&now));

    __atomic_add_fetch(&carrier->current->ns_on_carriers, ns, __ATOMIC_RELAXED);
    return ns;
}

uint64_t time_on_carriers(pid_t tid)
{
    struct thread *thread = &this_thread;

    if (!tid || tid == thread->tid)
        return LOAD(thread->ns_on_carriers);

    enter_runtime(thread);
    go_home(thread);
    lock(&process.lock);
    const struct thread *other = find_thread(tid);
    uint64_t ns = other ? LOAD(other->ns_on_carriers) : 0;

    unlock(&process.lock);
    leave_runtime(thread);
    return ns;
}

long route_rusage(struct thread *thread, struct frame *frame)
{
    struct timeval *time = &((struct rusage *)frame->call.args[1])->ru_utime;

    if ((int)frame->call.args[0] != RUSAGE_THREAD)
        return NATIVE;
    go_home(thread);
    long result = make(&frame->call);

    if (!result) {
        long us = time->tv_sec * 1000000 + time->tv_usec + (long)(thread->ns_on_carriers / 1000);

        *time = (struct timeval){us / 1000000, us % 1000000};
    }
    return result;
}

/*
 * Notes that a CPU-time timer will send `sig`. Carriers unblock it at their next tick, and the
 * kernel then prefers the one that is running. A kernel without FlexSC gives it to another thread
 * if it arrives together with the tick, as it mostly does, so there all threads stay at home.
 */
static void expect(int sig)
{
    if (is_on_user_engine())
        keep_all_home("it has a timer on its CPU time");
    __atomic_or_fetch(&process.cpu_signals, SIGNAL_BIT(sig), __ATOMIC_RELAXED);
}

long route_itimer(struct thread *thread, struct frame *frame)
{
    int which = (int)frame->call.args[0];
    const struct itimerval *timer = (const void *)frame->call.args[1];

    if ((which == ITIMER_PROF || which == ITIMER_VIRTUAL) && plausible(frame->call.args[1]) &&
        timerisset(&timer->it_value)) {
        if (is_on_user_engine())
            go_home(thread);
        expect(which == ITIMER_PROF ? SIGPROF : SIGVTALRM);
    }
    return route_post(thread, frame);
}

long route_timer(struct thread *thread, struct frame *frame)
{
    clockid_t clock = (clockid_t)frame->call.args[0];
    const struct sigevent *event = (const void *)frame->call.args[1];

    if (thread_of_clock(clock) >= 0)
        return make_then_stay(thread, frame, thread_of_clock(clock),
                              "a thread has a timer on its own CPU time");
    if (clock >= 0 && clock != CLOCK_PROCESS_CPUTIME_ID)
        return NATIVE;

    go_home(thread);
    long result = make(&frame->call);

    if (!result && (!event || event->sigev_notify == SIGEV_SIGNAL))
        expect(event ? event->sigev_signo : SIGALRM);
    return result;
}

long route_perf_event(struct thread *thread, struct frame *frame)
{
    pid_t tid = (pid_t)frame->call.args[1];

    return tid < 0 ? NATIVE
                   : make_then_stay(thread, frame, tid, "a thread has performance counters");
}

void pass_sample_on(struct carrier *carrier, struct thread *thread)
{
    thread->sample = carrier->sample;
    carrier->sample.si_signo = 0;
    __atomic_or_fetch(&thread->attention, SAMPLED, __ATOMIC_SEQ_CST);
}

void raise_sample(struct thread *thread)
{
    if (LOAD(thread->attention) & SAMPLED) {
        __atomic_and_fetch(&thread->attention, ~SAMPLED, __ATOMIC_SEQ_CST);
        send_to_self(&thread->sample);
    }
}

/* The thread is evicted, so that a profiler's handler sees the instruction that was interrupted. */
void on_cpu_signal(struct carrier *carrier, const siginfo_t *info, ucontext_t *context)
{
    struct thread *thread = carrier->current;

    carrier->sample = *info;
    if (thread && !thread->busy) {
        pass_sample_on(carrier, thread);
        evict(carrier, context);
    }
}
