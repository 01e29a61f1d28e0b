// SPDX-License-Identifier: MIT
/* Calls that wait for a descriptor to be ready. One with a timeout is tried, but does not park. */
#include <poll.h>

#include "engine.h"

enum {
    /* To look at more descriptors than this takes too long. */
    MAX_POLLED = 1024
};

long flexsc__try_poll(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    const struct pollfd *polled = (const struct pollfd *)entry->args[0];
    unsigned count = entry->args[1];
    int timeout = (int)entry->args[2];

    (void)user;
    if (count > MAX_POLLED)
        return ELSEWHERE;
    long result = RAW(SYS_poll, polled, count, 0);

    if (result == -EINTR)
        result = 0;
    if (result || !timeout)
        return result;
    if (timeout > 0 || count != 1 || polled->fd < 0)
        return ELSEWHERE;
    return park_on(job, polled->fd, (uint16_t)polled->events, false);
}

long flexsc__try_epoll_wait(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    int timeout = (int)entry->args[3];

    (void)user;
    if (entry->nr == SYS_epoll_pwait && entry->args[4])
        return ELSEWHERE;
    long result = RAW(entry->nr, entry->args[0], entry->args[1], entry->args[2], 0, NULL);

    if (result || !timeout)
        return result;
    return timeout > 0 ? ELSEWHERE : park_on(job, (int)entry->args[0], EPOLLIN, true);
}
