// SPDX-License-Identifier: MIT
#include "stats.h"

#include <pthread.h>
#include <stdio.h>

#include "clock.h"
#include "config.h"
#include "statsline.h"
#include "user/user.h"

bool flexsc__keeps_stats;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct flexsc__stats_file file;

/* The child of a fork begins this again. */
static struct account {
    struct flexsc__core *open_cores;
    struct flexsc__counts closed_cores;
    struct flexsc__choice choice;
    struct flexsc__draft draft;
    uint64_t next_draft, interval_ns;
    uint64_t requests[2]; /* since the last line, by whether they were posted */
    bool used, stands_aside, has_exited;
} account;

/* It is opened at once, since a server may give up root before it starts a loop. */
static void find_file(void)
{
    char path[PATH_MAX] = "";

    if (flexsc__keeps_stats || flexsc__read_path("FLEXSC_STATS", path) || !*path)
        return;
    memcpy(file.path, path, sizeof(path));
    flexsc__keep_stats(&file);
    flexsc__keeps_stats = true;
}

/* It needs the lock. */
static int write_line(flexsc__writer *write)
{
    uint64_t trapped = __atomic_exchange_n(&account.requests[false], 0, __ATOMIC_RELAXED);
    uint64_t posted = __atomic_exchange_n(&account.requests[true], 0, __ATOMIC_RELAXED);
    struct flexsc__report report = {account.closed_cores, account.choice, NO_REASON, NULL};

    if (!flexsc__keeps_stats || !account.used || account.has_exited)
        return 0;
    for (const struct flexsc__core *core = account.open_cores; core; core = core->next)
        flexsc__add_counts(&report.counts, &core->counts);
    if (trapped || posted)
        account.stands_aside = trapped > posted;
    if (!account.choice.engine)
        report.reason = UNSUPPORTED(account.choice.reason);
    else if (account.stands_aside)
        report.reason = LIGHT_LOAD;
    return flexsc__write_stats(&file, write, &account.draft, &report);
}

void flexsc__stats_add(struct flexsc__core *core, struct flexsc__choice choice)
{
    pthread_mutex_lock(&lock);
    if (core) {
        core->next = account.open_cores;
        account.open_cores = core;
    }
    if (core || !account.choice.engine)
        account.choice = choice;
    account.used = true;
    find_file();
    write_line(flexsc__draft_stats);
    pthread_mutex_unlock(&lock);
}

void flexsc__stats_remove(struct flexsc__core *core)
{
    struct flexsc__core **link = &account.open_cores;

    pthread_mutex_lock(&lock);
    while (*link != core)
        link = &(*link)->next;
    *link = core->next;
    flexsc__add_counts(&account.closed_cores, &core->counts);
    write_line(flexsc__draft_stats);
    pthread_mutex_unlock(&lock);
}

/* The coarse clock is the cheaper to read. */
void flexsc__stats_refresh(void)
{
    uint64_t now = clock_now(CLOCK_MONOTONIC_COARSE);

    if (now < __atomic_load_n(&account.next_draft, __ATOMIC_RELAXED) ||
        pthread_mutex_trylock(&lock))
        return;
    __atomic_store_n(&account.next_draft, now + flexsc__next_interval(&account.interval_ns),
                     __ATOMIC_RELAXED);
    write_line(flexsc__draft_stats);
    pthread_mutex_unlock(&lock);
}

void flexsc__stats_note_requests(unsigned count, bool posted)
{
    __atomic_add_fetch(&account.requests[posted], count, __ATOMIC_RELAXED);
    flexsc__stats_refresh();
}

static void reset_in_child(void)
{
    /* This is the only list of the other threads' cores, whose descriptors the child has too. */
    for (const struct flexsc__core *core = account.open_cores; core; core = core->next)
        if (core->user)
            flexsc__user_close_inherited(&core->bell);
    pthread_mutex_init(&lock, NULL);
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
