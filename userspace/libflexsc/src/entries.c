// SPDX-License-Identifier: MIT
/*
 * Finding entries for the backlog. The pages grow on demand, and at their limit the calls in the
 * backlog fail.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "loop.h"

/*
 * The backlog fails if no entry comes free for this long, since the calls in flight may be waiting
 * for one of its calls.
 */
#define STALL_NS 1000000000
#define AMPLE_BATCH 2048

/*
 * Once syscall threads share the descriptor table, each growth of it waits for an RCU grace
 * period. Grow it now, to about the size that the pages suggest.
 */
void flexsc__grow_descriptor_table(uint32_t nr_entries)
{
    struct rlimit limit;
    int fd = open("/", O_PATH | O_CLOEXEC);

    if (fd < 0)
        return;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        rlim_t size = 2 * (rlim_t)nr_entries;
        int high = fcntl(fd, F_DUPFD_CLOEXEC, (size < limit.rlim_cur ? size : limit.rlim_cur) - 1);

        if (high >= 0)
            close(high);
    }
    close(fd);
}

static bool grow_to(struct flexsc__loop *loop, uint32_t pages)
{
    uint32_t before = loop->core.nr_entries, after = pages * FLEXSC_ENTRIES_PER_PAGE;
    void *events = reallocarray((void *)loop->events, after, sizeof(void *));

    if (!events)
        return false;
    loop->events = (struct flexsc_event **)events;
    memset((void *)(loop->events + before), 0, (after - before) * sizeof(void *));
    return flexsc__core_grow(&loop->core, pages) == 0;
}

/* Doubles the pages, or adds what the limits allow. The kernel will not add less than a quarter. */
static bool grow(struct flexsc__loop *loop)
{
    uint32_t pages = loop->core.nr_entries / FLEXSC_ENTRIES_PER_PAGE;

    for (uint32_t more = pages < FLEXSC_MAX_PAGES / 2 ? pages : FLEXSC_MAX_PAGES - pages;
         4 * more >= pages; more /= 2)
        if (grow_to(loop, pages + more))
            return true;
    return false;
}

/* Fails the backlog's calls. One without an event stays, and the loop returns the error instead. */
static void fail_backlog(struct flexsc_timer *timer)
{
    struct flexsc__loop *loop = timer->data;

    if (loop->core.nr_free)
        return;
    for (uint32_t i = loop->backlog.head; i != loop->backlog.tail; i++) {
        const struct flexsc__waiting *waiting = flexsc__waiting_at(&loop->backlog, i);

        if (waiting->event)
            flexsc__withdraw(loop, waiting->event,
                             (struct flexsc__result){-ENOBUFS, FLEXSC_OUTCOME_NOT_EXECUTED});
        else if (!waiting->withdrawn)
            loop->error = -ENOBUFS;
    }
}

/* Whether to add entries. A huge burst of calls that complete at once needs no more. */
static bool needs_more(struct flexsc__core *core)
{
    if (core->nr_entries < AMPLE_BATCH)
        return true;
    flexsc__flush(core);
    return flexsc__ready(core) < core->nr_entries / 2;
}

void flexsc__fill_entries(struct flexsc__loop *loop)
{
    uint32_t head = loop->backlog.head;

    do {
        flexsc__backlog_post(loop);
        flexsc__restock(loop);
    } while (!flexsc__is_empty(&loop->backlog) && !loop->core.nr_free && needs_more(&loop->core) &&
             grow(loop));

    if (head != loop->backlog.head)
        flexsc_timer_stop(&loop->stall);
    if (!flexsc__is_empty(&loop->backlog) && !loop->stall.position_) {
        loop->stall = (struct flexsc_timer){.handler = fail_backlog, .data = loop};
        loop->error = flexsc_timer_start(&loop->stall, STALL_NS) ?: loop->error;
    }
}
