// SPDX-License-Identifier: MIT
/* Support for a thread that sleeps in another library's event loop. */
#include <limits.h>

#include "loop.h"

int flexsc_fd(void)
{
    return flexsc__loop ? flexsc__descriptor(&flexsc__loop->core) : -ENXIO;
}

/* Unlike flexsc_flush(), this makes no trap when no call is pending. */
int flexsc_submit(void)
{
    const struct flexsc__loop *loop = flexsc__loop;

    if (!loop)
        return -ENXIO;
    bool idle = loop->core.nr_free == loop->core.nr_entries && flexsc__has_room(loop);

    return idle ? 0 : flexsc_flush();
}

int flexsc_timeout_ms(void)
{
    const struct flexsc__loop *loop = flexsc__loop;

    if (loop && loop->held.first)
        return 0;
    if (!loop || !loop->timers.count)
        return -1;

    uint64_t now = flexsc__now(), deadline = loop->timers.heap[1]->deadline_;
    uint64_t ms = deadline < now ? 0 : (deadline - now) / NS_PER_MS + 1;

    return ms < INT_MAX ? (int)ms : INT_MAX;
}
