// SPDX-License-Identifier: MIT
/*
 * A round has many requests open at once, where epoll serves one after another. So its size is
 * limited, to leave plenty of descriptors and connections. One request alone takes nothing extra.
 */
#include "ngx_flexsc_internal.h"

#include <poll.h>

/* A slot holds a socket and a file, and as many again stay free for whatever else nginx opens. */
#define DESCRIPTORS_PER_SLOT 4

static rlim_t descriptor_limit(void)
{
    static struct rlimit limit;
    static time_t read_at;

    /* The limit is read again each second, since another process can change it. */
    if (read_at != ngx_time() && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        read_at = ngx_time();
    return ngx_min(limit.rlim_cur, INT_MAX);
}

/* Linux gives out the lowest free number, so the free ones are to be found just below the limit. */
static ngx_uint_t free_descriptors(ngx_uint_t enough)
{
    static struct pollfd highest[NGX_FLEXSC_MAX_BATCH * DESCRIPTORS_PER_SLOT];
    rlim_t limit = descriptor_limit();
    ngx_uint_t count = ngx_min(enough, limit), unused = 0;

    for (ngx_uint_t i = 0; i < count; i++)
        highest[i] = (struct pollfd){.fd = (int)(limit - 1 - i)};
    if (poll(highest, count, 0) < 0)
        return 0;
    for (ngx_uint_t i = 0; i < count; i++)
        unused += highest[i].revents == POLLNVAL;
    return unused;
}

ngx_uint_t ngx_flexsc_room_for_slots(ngx_uint_t wanted)
{
    if (wanted == 1)
        return 1;

    ngx_uint_t room = free_descriptors(wanted * DESCRIPTORS_PER_SLOT) / DESCRIPTORS_PER_SLOT;

    return room > 1 ? room : 0;
}

/*
 * nginx closes idle connections when only a sixteenth are free, and those of a round look idle. So
 * an eighth is kept in reserve.
 */
static ngx_int_t spare_connections(void)
{
    return (ngx_int_t)(ngx_cycle->free_connection_n - ngx_cycle->connection_n / 8);
}

bool ngx_flexsc_has_spare_connections(void)
{
    return spare_connections() > 0;
}

/* Each new connection may need a second one, to an upstream server. */
ngx_uint_t ngx_flexsc_room_for_connections(ngx_uint_t wanted)
{
    ngx_uint_t room = ngx_max(spare_connections() / 4, 1);

    return ngx_min(wanted, room);
}
