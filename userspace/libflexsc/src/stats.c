// SPDX-License-Identifier: MIT
#include "stats.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct flexsc__core *open_cores;
static struct flexsc__counts closed_cores;
static bool used;

static void add_counts(struct flexsc__counts *sum, const struct flexsc__counts *counts)
{
    sum->posted += counts->posted;
    sum->trapped += counts->trapped;
    sum->waits += counts->waits;
}

void flexsc__stats_add(struct flexsc__core *core)
{
    pthread_mutex_lock(&lock);
    core->next = open_cores;
    open_cores = core;
    used = true;
    pthread_mutex_unlock(&lock);
}

void flexsc__stats_remove(struct flexsc__core *core)
{
    struct flexsc__core **link = &open_cores;

    pthread_mutex_lock(&lock);
    while (*link != core)
        link = &(*link)->next;
    *link = core->next;
    add_counts(&closed_cores, &core->counts);
    pthread_mutex_unlock(&lock);
}

static void reset_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    open_cores = NULL;
    closed_cores = (struct flexsc__counts){0};
    used = false;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

__attribute__((destructor)) static void write_stats(void)
{
    const char *path = secure_getenv("FLEXSC_STATS");

    if (!used || !path || !*path)
        return;

    pthread_mutex_lock(&lock);
    struct flexsc__counts sum = closed_cores;

    for (const struct flexsc__core *core = open_cores; core; core = core->next)
        add_counts(&sum, &core->counts);
    pthread_mutex_unlock(&lock);

    /* One appending write, so that lines from several processes never mix. */
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);

    if (fd < 0 || dprintf(fd,
                          "{\"pid\": %d, \"posted_calls\": %" PRIu64
                          ", \"reissued_calls\": %" PRIu64 ", \"waits\": %" PRIu64 "}\n",
                          getpid(), sum.posted, sum.trapped, sum.waits) < 0)
        fprintf(stderr, "libflexsc: cannot write FLEXSC_STATS file %s: %m\n", path);
    if (fd >= 0)
        close(fd);
}
