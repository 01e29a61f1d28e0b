// SPDX-License-Identifier: MIT
/* Deadlines, and the calls that only sleep. */
#include "deadlines.h"
#include "home.h"
#include "queue.h"
#include "routes.h"

/* Returns false for a time that the kernel would refuse. */
bool read_deadline(struct deadline *deadline, uint64_t address, clockid_t clock, bool absolute)
{
    if (!plausible(address))
        return false;

    struct timespec time = *(const struct timespec *)address;

    if (time.tv_sec < 0 || time.tv_nsec < 0 || time.tv_nsec >= NS_PER_S)
        return false;
    deadline->clock = absolute ? clock : CLOCK_MONOTONIC;
    deadline->ns = to_ns(&time) + (absolute ? 0 : clock_now(CLOCK_MONOTONIC));
    return true;
}

bool has_passed(const struct deadline *deadline)
{
    return deadline->ns != NEVER && clock_now(deadline->clock) >= deadline->ns;
}

uint64_t wake_time(const struct deadline *deadline)
{
    if (deadline->ns == NEVER)
        return NEVER;

    uint64_t now = clock_now(deadline->clock), left = deadline->ns > now ? deadline->ns - now : 0;

    /* Only the kernel learns when the real-time clock is set, so it takes the long waits. */
    if (left > (uint64_t)settings.wait_sweeps * SWEEP_NS)
        return NEVER;
    return left + (deadline->clock == CLOCK_MONOTONIC ? now : clock_now(CLOCK_MONOTONIC));
}

long route_sleep(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;
    bool named = frame->call.nr == SYS_clock_nanosleep;
    clockid_t clock = named ? (clockid_t)args[0] : CLOCK_MONOTONIC;
    bool absolute = named && (args[1] & TIMER_ABSTIME);
    uint64_t request = args[named ? 2 : 0], remainder = absolute ? 0 : args[named ? 3 : 1];
    struct deadline deadline;

    if ((clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME) ||
        (remainder && !plausible(remainder)) ||
        !read_deadline(&deadline, request, clock, absolute) || wake_time(&deadline) == NEVER ||
        !get_on_carrier(thread))
        return NATIVE;

    /* Even the shortest sleep lets the others run. */
    if (has_passed(&deadline))
        return route_yield(thread, frame);

    struct carrier *carrier = thread->carrier;
    uint64_t until = wake_time(&deadline);

    if (until != NEVER) {
        begin_wait(carrier, thread, until);
        await_wake(carrier, thread);
    }
    if (has_passed(&deadline))
        return 0;

    struct timespec end = to_timespec(deadline.ns);
    const struct flexsc__call rest = {SYS_clock_nanosleep,
                                      {deadline.clock, TIMER_ABSTIME, (uintptr_t)&end}};
    long result = finish_at_home(thread, &rest);
    uint64_t now = clock_now(deadline.clock);

    if (!result || now >= deadline.ns)
        return 0;
    if (remainder)
        *(struct timespec *)remainder = to_timespec(deadline.ns - now);
    return result;
}
