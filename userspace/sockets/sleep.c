// SPDX-License-Identifier: MIT
/* Waiting for the rings to change: first by spinning, if the pump has another core. */
#include <pthread.h>
#include <sched.h>

#include "sockets.h"

#define NS_PER_S 1000000000L

enum {
    PAUSES_PER_CLOCK = 16
};

int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

bool is_valid(const struct timespec *timeout)
{
    return !timeout || (timeout->tv_sec >= 0 && (unsigned long)timeout->tv_nsec < NS_PER_S);
}

struct waiter new_waiter(const struct timespec *timeout, const sigset_t *mask, bool restarts)
{
    struct waiter waiter = {.deadline_ns = NO_DEADLINE, .mask = mask, .restarts = restarts};

    self.signalled = self.interrupted = false;
    if (timeout && !timeout->tv_sec && !timeout->tv_nsec)
        waiter.deadline_ns = 0;
    else if (timeout && timeout->tv_sec < INT_MAX)
        waiter.deadline_ns = now_ns() + timeout->tv_sec * NS_PER_S + timeout->tv_nsec;
    return waiter;
}

struct timespec *time_left(const struct waiter *waiter, struct timespec *left)
{
    if (waiter->deadline_ns == NO_DEADLINE)
        return NULL;
    int64_t ns = waiter->deadline_ns - now_ns();

    *left = ns > 0 ? (struct timespec){ns / NS_PER_S, ns % NS_PER_S} : (struct timespec){0};
    return left;
}

void prepare(struct waiter *waiter)
{
    waiter->sequence = LOAD(arena.control->sequence);
}

static bool news_while_spinning(uint32_t sequence, int pump_cpu)
{
    if (pump_cpu < 0 || pump_cpu == sched_getcpu())
        return false;
    for (int64_t end = now_ns() + settings.params.spin_us * 1000L; now_ns() < end;) {
        for (int i = 0; i < PAUSES_PER_CLOCK; i++) {
            if (LOAD(arena.control->sequence) != sequence)
                return true;
            __builtin_ia32_pause();
        }
    }
    return false;
}

/* Each call that can come here is a cancellation point. */
static long sleep_in_kernel(void)
{
    int type;

    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    long result = arena_call(FLEXSC_SOCKETS_WAIT, (uintptr_t)&self.sleep);

    pthread_setcanceltype(type, NULL);
    return result;
}

int doze(const struct waiter *waiter, const struct pollfd *others, nfds_t nr_others)
{
    int pump_cpu = arena.pump_cpu;

    if (!waiter->deadline_ns || (waiter->deadline_ns > 0 && now_ns() >= waiter->deadline_ns))
        return -ETIMEDOUT;
    if (waiter->restarts ? self.interrupted : self.signalled)
        return -EINTR;
    if ((LOAD(arena.control->flags) & FLEXSC_PUMP_GONE) && !arena.retired) {
        restart_pump();
        return 0;
    }
    self.sleep = (struct flexsc_arena_wait){
        .sequence = waiter->sequence,
        .flags = waiter->restarts ? FLEXSC_ARENA_WAIT_RESTARTS : 0,
        .deadline_ns = waiter->deadline_ns,
        .sigmask = (uintptr_t)waiter->mask,
        .pollfds = (uintptr_t)others,
        .nr_pollfds = nr_others,
    };

    arena.sleepers++;
    unlock();
    bool traps = !news_while_spinning(waiter->sequence, pump_cpu);
    long result = traps ? sleep_in_kernel() : 0;

    lock();
    arena.sleepers--;
    totals.waits += traps;
    return result == -EINTR || result == -ENOMEM ? (int)result : 0;
}

void wake_sleepers(void)
{
    if (arena.sleepers)
        arena_call(FLEXSC_SOCKETS_SYNC, 0);
}
