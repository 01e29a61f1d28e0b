// SPDX-License-Identifier: MIT
/* The beginning and the end of a thread's loop. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "config.h"
#include "loop.h"
#include "stats.h"

__thread struct flexsc__loop *flexsc__loop;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static int setup_error;

/*
 * Once syscall threads share the descriptor table, each growth of it waits for an RCU grace
 * period. Grow it now, to about the size that the pages suggest.
 */
static void grow_descriptor_table(uint32_t nr_entries)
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

static int open_core(struct flexsc__core *core, const struct flexsc_config *config)
{
    int error = flexsc__open(core, config);

    if (error)
        return error;
    flexsc__stats_add(core);
    grow_descriptor_table(core->nr_entries);
    return 0;
}

static void close_core(struct flexsc__core *core)
{
    flexsc__stats_remove(core);
    flexsc__core_close(core);
}

/* Frees all but the core. Events and timers become idle, without their handlers running. */
static void free_loop(struct flexsc__loop *loop, uint32_t nr_entries, bool release_events)
{
    if (release_events) {
        for (uint32_t i = 0; i < nr_entries; i++)
            if (loop->events[i])
                loop->events[i]->state_ = FLEXSC__IDLE;
        flexsc__backlog_free(&loop->backlog);
        flexsc__backlog_free(&loop->deferred.calls);
        flexsc__timers_free(&loop->timers);
    } else {
        free(loop->backlog.ring);
        free(loop->deferred.calls.ring);
        free((void *)loop->timers.heap);
    }
    if (loop->fd >= 0)
        close(loop->fd);
    free((void *)loop->events);
    free(loop);
    flexsc__loop = NULL;
    pthread_setspecific(exit_key, NULL);
}

/* The thread's stack is gone by now, and with it any event that lived there. */
static void on_thread_exit(void *data)
{
    struct flexsc__loop *loop = data;

    close_core(&loop->core);
    free_loop(loop, 0, false);
}

static void on_fork_in_child(void)
{
    struct flexsc__loop *loop = flexsc__loop;

    if (loop) {
        uint32_t nr_entries = loop->core.nr_entries;

        flexsc__core_forget(&loop->core);
        free_loop(loop, nr_entries, true);
    }
}

static void set_up_process(void)
{
    setup_error = pthread_key_create(&exit_key, on_thread_exit);
    if (!setup_error)
        setup_error = pthread_atfork(NULL, NULL, on_fork_in_child);
}

static int create_loop(const struct flexsc_config *config)
{
    pthread_once(&once, set_up_process);
    if (setup_error)
        return -setup_error;
    if (flexsc__loop)
        return -EBUSY;

    struct flexsc__loop *loop = calloc(1, sizeof(*loop));

    if (!loop)
        return -ENOMEM;
    loop->fd = -1;
    int error = open_core(&loop->core, config);

    if (error) {
        free(loop);
        return error;
    }
    loop->events = (struct flexsc_event **)calloc(loop->core.nr_entries, sizeof(void *));
    if (!loop->events || pthread_setspecific(exit_key, loop)) {
        on_thread_exit(loop);
        return -ENOMEM;
    }
    flexsc__loop = loop;
    return 0;
}

int flexsc_init_with(const struct flexsc_config *config)
{
    int error = create_loop(config);

    if (error)
        errno = -error;
    return error;
}

int flexsc_init(void)
{
    return flexsc_init_with(NULL);
}

int flexsc_fini(void)
{
    struct flexsc__loop *loop = flexsc__loop;

    if (!loop)
        return -ENXIO;
    if (loop->dispatching)
        return -EDEADLK;

    uint32_t nr_entries = loop->core.nr_entries;

    flexsc__return_stock(loop);
    close_core(&loop->core);
    free_loop(loop, nr_entries, true);
    return 0;
}
