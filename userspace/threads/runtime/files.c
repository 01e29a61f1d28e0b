// SPDX-License-Identifier: MIT
/*
 * A call that sleeps in Linux holds its file, but one that the user engine has parked has only a
 * number. So before a descriptor is closed, each thread that waits on it takes a copy, and goes on
 * waiting with that at home.
 */
#include "files.h"

#include <linux/close_range.h>

#include "clock.h"
#include "home.h"
#include "members.h"
#include "report.h"

enum {
    MAX_PAUSES = 1000,
    /* A dup2() can take as long as the socket that it closes lingers. */
    PAUSES_FOR_A_REPLACEMENT = 100,
};

static bool displace_once(unsigned first, unsigned last)
{
    bool found = false;

    lock(&process.lock);
    for (struct thread *thread = process.youngest; thread; thread = thread->older) {
        unsigned fd = LOAD(thread->waits_on) - 1;

        if (fd < first || fd > last || fd > INT_MAX)
            continue;
        call_attention(thread, DISPLACED);
        found = true;
    }
    unlock(&process.lock);
    return found;
}

static void displace(struct thread *thread, unsigned first, unsigned last)
{
    if (!LOAD(process.nr_away) || is_confined(thread) ||
        (first == last && !LOAD(*waiters_on(first))))
        return;
    go_home(thread);
    for (int i = 0; i < MAX_PAUSES && displace_once(first, last); i++)
        pause_briefly();
}

static void add_to(int *count, int change)
{
    __atomic_add_fetch(count, change, __ATOMIC_SEQ_CST);
}

/* Pauses in futex(), since a filter that the runtime has yet to find may forbid nanosleep(). */
static void pause_while_any(int *count)
{
    RAW(SYS_futex, count, FUTEX_WAIT_PRIVATE, LOAD(*count) ?: 1,
        &(struct timespec){.tv_nsec = NS_PER_MS});
}

void begin_borrowing(void)
{
    add_to(&process.nr_borrowing, 1);
    for (int i = 0; i < PAUSES_FOR_A_REPLACEMENT && LOAD(process.nr_replacing); i++) {
        end_borrowing();
        pause_while_any(&process.nr_replacing);
        add_to(&process.nr_borrowing, 1);
    }
}

void end_borrowing(void)
{
    add_to(&process.nr_borrowing, -1);
}

/*
 * dup2() and close_range() act on numbers that the program takes to be free. If the runtime had one
 * of them at that moment, it would go on to close the program's next file with that number.
 */
static long replace(struct thread *thread, const struct flexsc__call *call)
{
    go_home(thread);
    add_to(&process.nr_replacing, 1);
    for (int i = 0; i < MAX_PAUSES && LOAD(process.nr_borrowing); i++)
        pause_while_any(&process.nr_borrowing);
    long result = make(call);

    add_to(&process.nr_replacing, -1);
    count_call_at_home(thread);
    return result;
}

long route_close(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;
    uint32_t nr = frame->call.nr;

    if (!is_on_user_engine())
        return route_post(thread, frame);
    if (nr == SYS_close)
        displace(thread, args[0], args[0]);
    else if (nr != SYS_close_range)
        displace(thread, args[1], args[1]);
    else if (!args[2])
        displace(thread, args[0], args[1]);
    if (nr != SYS_close && process.threaded && !is_confined(thread))
        return replace(thread, &frame->call);
    return route_post(thread, frame);
}
