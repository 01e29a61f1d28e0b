// SPDX-License-Identifier: MIT
/* Creating and destroying a thread's loop. */
#include <pthread.h>
#include <stdlib.h>

#include "config.h"
#include "loop.h"
#include "stats.h"

#define PATIENCE_NS 1000000000

__thread struct flexsc__loop *flexsc__loop;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static int setup_error;

static int open_core(struct flexsc__loop *loop, const struct flexsc_config *config)
{
    struct flexsc__choice choice;
    int error = flexsc__open_choosing(&loop->core, config, &choice);

    flexsc__stats_add(error ? NULL : loop, choice);
    if (!error)
        flexsc__grow_descriptor_table(loop->core.nr_entries);
    return error;
}

static void close_core(struct flexsc__loop *loop)
{
    flexsc__stats_remove(loop);
    flexsc__core_close(&loop->core);
}

static void make_idle(struct flexsc_event *event, void *unused)
{
    (void)unused;
    event->state_ = FLEXSC__IDLE;
    event->link_ = NULL;
}

/* Events and timers become idle, without their handlers running. */
static void release_events(struct flexsc__loop *loop)
{
    flexsc__each_event(loop, make_idle, NULL);
    flexsc__forget_timers(&loop->timers);
}

/* Frees all but the core. */
static void free_loop(struct flexsc__loop *loop)
{
    flexsc__free_timeouts(loop);
    free(loop->backlog.ring);
    free(loop->deferred.calls.ring);
    free((void *)loop->timers.heap);
    free((void *)loop->events);
    free(loop);
    flexsc__loop = NULL;
    pthread_setspecific(exit_key, NULL);
}

/* Events are not touched here, since any that were on the thread's stack are gone by now. */
static void on_thread_exit(void *data)
{
    struct flexsc__loop *loop = data;

    close_core(loop);
    free_loop(loop);
}

static void on_fork_in_child(void)
{
    struct flexsc__loop *loop = flexsc__loop;

    if (loop) {
        release_events(loop);
        flexsc__core_forget(&loop->core);
        free_loop(loop);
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
    int error = open_core(loop, config);

    if (error) {
        free(loop);
        return error;
    }
    loop->events = (struct flexsc_event **)calloc(loop->core.nr_entries, sizeof(void *));
    error =
        loop->events && !pthread_setspecific(exit_key, loop) ? flexsc__set_up_load(loop) : -ENOMEM;
    if (error) {
        on_thread_exit(loop);
        return error;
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

static void cancel(struct flexsc_event *event, void *unused)
{
    (void)unused;
    flexsc_cancel(event);
}

int flexsc_fini(void)
{
    struct flexsc__loop *loop = flexsc__loop;

    if (!loop)
        return -ENXIO;
    if (loop->dispatching)
        return -EDEADLK;

    /* The program cannot tell when calls without an event are done, so wait for them here. */
    if (loop->nr_unwatched) {
        flexsc__each_event(loop, cancel, NULL);
        if (!flexsc__drain(loop, PATIENCE_NS))
            return -ENXIO;
    }
    int error = loop->nr_unwatched ? -ETIMEDOUT : 0;

    flexsc__return_stock(loop);
    release_events(loop);
    close_core(loop);
    free_loop(loop);
    return error;
}

const char *flexsc_engine(void)
{
    if (!flexsc__loop)
        return NULL;
    return flexsc__loop->core.user ? "user" : "kernel";
}
