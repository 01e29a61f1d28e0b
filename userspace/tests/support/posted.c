// SPDX-License-Identifier: MIT
#include "posted.h"

#include <glob.h>

__thread struct flexsc__core core;
static __thread struct call **calls;

void start_with(const struct flexsc_config *config)
{
    EQUAL(flexsc__open(&core, config), 0);
    free((void *)calls);
    calls = (struct call **)calloc(core.nr_entries, sizeof(void *));
    CHECK(calls);
}

void start(void)
{
    start_with(NULL);
}

void grow(uint32_t pages)
{
    uint32_t before = core.nr_entries;

    EQUAL(flexsc__core_grow(&core, pages), 0);
    calls = (struct call **)reallocarray((void *)calls, core.nr_entries, sizeof(void *));
    CHECK(calls);
    memset((void *)(calls + before), 0, (core.nr_entries - before) * sizeof(void *));
}

bool parking_is_on(void)
{
    return environment_number("FLEXSC_PARK", 1);
}

void post(struct call *call, const struct flexsc__call *what)
{
    CHECK(core.nr_free);
    *call = (struct call){.index = flexsc__submit(&core, what)};
    calls[call->index] = call;
}

long calls_put_to_wait(void)
{
    return counter("parked") + counter("handoffs");
}

/* A thread also hands off when it sleeps for a lock or for memory, before it has begun the call. */
static bool syscall_threads_are_asleep(void)
{
    bool asleep = true;
    glob_t tasks;

    CHECK(glob("/proc/self/task/*/stat", GLOB_NOSORT, NULL, &tasks) == 0);
    for (size_t i = 0; i < tasks.gl_pathc; i++) {
        FILE *file = fopen(tasks.gl_pathv[i], "r");
        char state;

        if (!file)
            continue;
        if (fscanf(file, "%*s (flexsc-%*[0-9]) %c", &state) == 1 && (state == 'R' || state == 'D'))
            asleep = false;
        fclose(file);
    }
    globfree(&tasks);
    return asleep;
}

void await_blocking(struct call *call, long waiting_before)
{
    EVENTUALLY(flexsc__wait(&core, 0, NULL) == 0 &&
               (collect(), call->done || calls_put_to_wait() > waiting_before));
    EVENTUALLY(flexsc__wait(&core, 0, NULL) == 0 && syscall_threads_are_asleep());
    collect();
    CHECK(!call->done);
}

void post_blocked(struct call *call, const struct flexsc__call *what)
{
    long before = calls_put_to_wait();

    post(call, what);
    await_blocking(call, before);
}

void post_chain(struct call *first, struct link *links, size_t count)
{
    COMPARE(core.nr_free, >=, count);
    for (struct link *link = links; link < links + count; link++) {
        link->index = flexsc__fill(
            &core, link->call, link->flags | (link + 1 < links + count ? FLEXSC_ENTRY_LINK : 0));
        core.sq[core.sq_tail++ & core.sq_mask] = link->index;
    }
    *first = (struct call){.index = links->index};
    calls[first->index] = first;
    __atomic_store_n(&core.control->sq_tail, core.sq_tail, __ATOMIC_RELEASE);
}

void await_chain(struct call *first, struct link *links, size_t count)
{
    await(first);
    for (struct link *link = links; link < links + count; link++) {
        struct flexsc_entry *entry = &core.entries[link->index];

        link->result = entry->result;
        link->outcome = entry->outcome;
        if (link != links) {
            EQUAL(entry->status, FLEXSC_STATUS_DONE);
            flexsc__release(&core, link->index);
        }
    }
}

void run_chain(struct link *links, size_t count)
{
    struct call first;

    post_chain(&first, links, count);
    await_chain(&first, links, count);
}

void collect(void)
{
    while (flexsc__ready(&core)) {
        EQUAL(core.entries[core.cq[core.cq_head & core.cq_mask]].status, FLEXSC_STATUS_DONE);
        uint32_t index = flexsc__reap(&core);
        struct call *call = calls[index];

        CHECK(call);
        calls[index] = NULL;
        call->done = true;
        call->outcome = core.entries[index].outcome;
        call->result = core.entries[index].result;
    }
}

long await(struct call *call)
{
    for (collect(); !call->done; collect()) {
        int error = flexsc__wait(&core, 1, NULL);

        if (error != -EINTR)
            EQUAL(error, 0);
    }
    return call->result;
}

long cancel(struct call *call)
{
    flexsc__cancel(&core, call->index);
    return await(call);
}

long run(const struct flexsc__call *what)
{
    struct call call;

    post(&call, what);
    await(&call);
    if (call.outcome & FLEXSC_OUTCOME_NOT_EXECUTED)
        FAIL("call %u was not executed: %ld", what->nr, call.result);
    return call.result;
}

bool refused(const struct flexsc__call *what)
{
    struct call call;

    post(&call, what);
    return await(&call) == -ENOSYS && call.outcome == FLEXSC_OUTCOME_NOT_EXECUTED;
}

pid_t syscall_thread(void)
{
    char link[64] = "";

    COMPARE(run(CALL(readlink, "/proc/thread-self", link, sizeof(link) - 1)), >, 0);
    return (pid_t)strtol(strrchr(link, '/') + 1, NULL, 10);
}
