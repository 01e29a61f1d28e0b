// SPDX-License-Identifier: MIT
#include "stats.h"

#include <pthread.h>
#include <stdio.h>

#include "clock.h"
#include "config.h"
#include "user/user.h"

enum {
    /* The reason that flexsc-top shows is reviewed after this many requests. */
    REQUESTS_BETWEEN_REASONS = 256
};

bool flexsc__keeps_stats;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct flexsc__stats_file file;

/* The process's totals. The child of a fork starts them afresh. */
static struct account {
    struct flexsc__meter meter; /* for ended loops; the live loops' meters follow it */
    struct flexsc__counts closed_cores;
    struct flexsc__choice choice;
    struct flexsc__draft draft;
    uint64_t next_draft, interval_ns;
    uint64_t requests_judged[2];
    bool used, stands_aside, has_exited;
} account;

/* Opens the file early, since a server may give up root before it starts a loop. */
static void find_file(void)
{
    char path[PATH_MAX] = "";

    if (flexsc__keeps_stats || flexsc__read_path("FLEXSC_STATS", path) || !*path)
        return;
    memcpy(file.path, path, sizeof(path));
    flexsc__keep_stats(&file);
    flexsc__keeps_stats = true;
}

static struct flexsc__loop *loop_of(struct flexsc__meter *meter)
{
    return (struct flexsc__loop *)((char *)meter - offsetof(struct flexsc__loop, meter));
}

static void add_requests(uint64_t sum[2], const struct flexsc__meter *meter)
{
    sum[false] += meter->requests[false];
    sum[true] += meter->requests[true];
}

/* Updates the reason from the requests since the last update. The caller holds the lock. */
static void show_reason(void)
{
    uint64_t requests[2] = {0};

    for (const struct flexsc__meter *meter = &account.meter; meter; meter = meter->next)
        add_requests(requests, meter);
    uint64_t trapped = requests[false] - account.requests_judged[false];
    uint64_t posted = requests[true] - account.requests_judged[true];

    memcpy(account.requests_judged, requests, sizeof(requests));
    if (trapped || posted)
        account.stands_aside = trapped > posted;
    flexsc__show("libflexsc", account.choice,
                 !account.choice.engine ? UNSUPPORTED(account.choice.reason)
                 : account.stands_aside ? LIGHT_LOAD
                                        : NO_REASON);
}

/* The caller holds the lock. */
static int write_line(flexsc__writer *write)
{
    if (!account.used || account.has_exited)
        return 0;
    show_reason();
    if (!flexsc__keeps_stats)
        return 0;

    /* The line is about the process's whole life, in which the load may have come and gone. */
    bool was_light =
        account.choice.engine && account.requests_judged[false] > account.requests_judged[true];
    struct flexsc__report report = {account.closed_cores, account.choice,
                                    was_light ? LIGHT_LOAD : flexsc__status.reason, NULL};

    for (struct flexsc__meter *meter = account.meter.next; meter; meter = meter->next) {
        struct flexsc__counts counts = *meter->counts;

        flexsc__add_counts(&report.counts, &counts);
        __atomic_store_n(&loop_of(meter)->posted_at_draft, counts.posted, __ATOMIC_RELAXED);
    }
    return flexsc__write_stats(&file, write, &account.draft, &report);
}

void flexsc__stats_add(struct flexsc__loop *loop, struct flexsc__choice choice)
{
    pthread_mutex_lock(&lock);
    if (!account.used)
        flexsc__add_meter(&flexsc__status.meters, &account.meter, &account.closed_cores);
    if (loop)
        flexsc__add_meter(&account.meter.next, &loop->meter, &loop->core.counts);
    if (loop || !account.choice.engine)
        account.choice = choice;
    account.used = true;
    find_file();
    write_line(flexsc__draft_stats);
    pthread_mutex_unlock(&lock);
}

void flexsc__stats_remove(struct flexsc__loop *loop)
{
    struct flexsc__meter **link = &account.meter.next;

    pthread_mutex_lock(&lock);
    while (*link != &loop->meter)
        link = &(*link)->next;
    *link = loop->meter.next;
    flexsc__add_counts(&account.closed_cores, &loop->core.counts);
    add_requests(account.meter.requests, &loop->meter);
    write_line(flexsc__draft_stats);
    pthread_mutex_unlock(&lock);
}

/*
 * A port may be about to sleep in its own epoll_wait(), so a count that has grown by a quarter is
 * written at once. The coarse clock is used because it is cheaper to read.
 */
void flexsc__stats_refresh(const struct flexsc__loop *loop)
{
    uint64_t now = clock_now(CLOCK_MONOTONIC_COARSE);
    uint64_t written = __atomic_load_n(&loop->posted_at_draft, __ATOMIC_RELAXED);
    bool has_grown = loop->core.counts.posted > written + written / 4;

    if ((!has_grown && now < __atomic_load_n(&account.next_draft, __ATOMIC_RELAXED)) ||
        pthread_mutex_trylock(&lock))
        return;
    __atomic_store_n(&account.next_draft, now + flexsc__next_interval(&account.interval_ns),
                     __ATOMIC_RELAXED);
    write_line(flexsc__draft_stats);
    pthread_mutex_unlock(&lock);
}

void flexsc__stats_note_requests(struct flexsc__meter *meter, unsigned count, bool posted)
{
    uint64_t before = meter->requests[posted];

    meter->requests[posted] += count;
    /* The first requests are reviewed at once, so that there is a reason to show. */
    bool is_due =
        count && (!before || before % REQUESTS_BETWEEN_REASONS + count >= REQUESTS_BETWEEN_REASONS);

    if (is_due && !pthread_mutex_trylock(&lock)) {
        show_reason();
        pthread_mutex_unlock(&lock);
    }
    /* A port that is not posting seldom has anything new to write, so spare it the cache misses. */
    if (flexsc__keeps_stats && (is_due || meter->counts->posted != loop_of(meter)->posted_at_draft))
        flexsc__stats_refresh(loop_of(meter));
}

/* The time is a whole interval after the next draft, so that a busy loop never wakes for it. */
uint64_t flexsc__stats_due(const struct flexsc__loop *loop)
{
    if (loop->core.counts.posted == __atomic_load_n(&loop->posted_at_draft, __ATOMIC_RELAXED))
        return NEVER;
    return __atomic_load_n(&account.next_draft, __ATOMIC_RELAXED) +
           LONGEST_DRAFT_INTERVAL_MS * NS_PER_MS;
}

static void reset_in_child(void)
{
    /* Close the descriptors inherited from the parent's loops, which only this list can find. */
    for (struct flexsc__meter *meter = account.meter.next; meter; meter = meter->next)
        if (loop_of(meter)->core.user)
            flexsc__user_close_inherited(&loop_of(meter)->core.doorbell);
    pthread_mutex_init(&lock, NULL);
    flexsc__status = (struct flexsc__status){0};
    account = (struct account){0};
}

__attribute__((constructor)) static void start(void)
{
    flexsc__remember_variables();
    find_file();
    pthread_atfork(NULL, NULL, reset_in_child);
}

__attribute__((destructor)) static void write_last_line(void)
{
    pthread_mutex_lock(&lock);
    int error = write_line(flexsc__append_stats);

    account.has_exited = true;
    pthread_mutex_unlock(&lock);
    if (error)
        fprintf(stderr, "libflexsc: cannot write FLEXSC_STATS file %s: %s\n", file.path,
                strerror(-error));
}
