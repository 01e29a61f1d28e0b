// SPDX-License-Identifier: MIT
#include "stats.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "statsline.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct flexsc__core *open_cores;
static struct flexsc__counts closed_cores;
static bool used;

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
    flexsc__add_counts(&closed_cores, &core->counts);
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
        flexsc__add_counts(&sum, &core->counts);
    pthread_mutex_unlock(&lock);

    int fd = flexsc__open_stats(path);
    int error = fd < 0 ? fd : flexsc__append_stats(fd, &(struct flexsc__draft){0}, &sum, NULL);

    if (fd >= 0)
        close(fd);
    if (error)
        fprintf(stderr, "libflexsc: cannot write FLEXSC_STATS file %s: %s\n", path,
                strerror(-error));
}
