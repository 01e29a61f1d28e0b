// SPDX-License-Identifier: MIT
/*
 * A call that sleeps in Linux holds its file, but one that the user engine has parked has only a
 * number. So before a descriptor is closed, each thread that waits on it takes a copy, and goes on
 * waiting with that at home.
 */
#include <linux/close_range.h>

#include "home.h"
#include "members.h"

enum {
    MAX_PAUSES = 1000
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
    return route_post(thread, frame);
}
