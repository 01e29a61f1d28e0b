// SPDX-License-Identifier: MIT
/* Fails each allocation in turn. kmemleak then shows whether the error paths freed everything. */
#include "../support/posted.h"

static int open_fail_nth(pid_t thread)
{
    char path[64];

    write_file("/sys/kernel/debug/failslab/ignore-gfp-wait", "N");
    write_file("/sys/kernel/debug/failslab/verbose", "0");
    write_file("/sys/kernel/debug/fail_page_alloc/ignore-gfp-wait", "N");
    write_file("/sys/kernel/debug/fail_page_alloc/ignore-gfp-highmem", "N");
    write_file("/sys/kernel/debug/fail_page_alloc/min-order", "0");
    write_file("/sys/kernel/debug/fail_page_alloc/verbose", "0");
    snprintf(path, sizeof(path), "/proc/self/task/%d/fail-nth", thread);
    return (int)OK(open(path, O_RDWR));
}

static void arm(int fail_nth, int n)
{
    char text[16];

    OK(pwrite(fail_nth, text, snprintf(text, sizeof(text), "%d", n), 0));
}

/* Returns whether the thread got as far as the allocation that was to fail. */
static bool disarm(int fail_nth)
{
    char text[16] = "";

    OK(pread(fail_nth, text, sizeof(text) - 1, 0));
    arm(fail_nth, 0);
    return strtol(text, NULL, 10) == 0;
}

TEST_DEBUG(registration_survives_each_failed_allocation)
{
    int fail_nth = open_fail_nth(gettid()), failures = 0;
    bool injected = true;

    for (int n = 1; injected; n++) {
        struct flexsc_params params = {.pages = 2};

        arm(fail_nth, n);
        int error = syscall(FLEXSC_NR_REGISTER, &params, sizeof(params)) ? errno : 0;

        injected = disarm(fail_nth);
        if (error)
            EQUAL(error, ENOMEM);
        else
            OK(syscall(FLEXSC_NR_REGISTER, NULL, 0L));
        failures += error != 0;
    }
    COMPARE(failures, >=, 5);
    start();
    EQUAL(run(CALL(getpid)), getpid());
}

/* The owner makes the first syscall thread, and that thread its own spare. */
static int fail_thread_creation(bool by_owner)
{
    int failures = 0;

    /* Cached stacks and full slabs make the number of allocations vary, so one miss is no end. */
    for (int n = 1, misses = 0; misses < 3; n++) {
        struct call call;

        start();
        int fail_nth = open_fail_nth(by_owner ? gettid() : syscall_thread());

        /* A remote thread takes a call at once. The owner must not fail a fault of its own. */
        if (!by_owner)
            arm(fail_nth, n);
        post(&call, CALL(poll));
        if (by_owner)
            arm(fail_nth, n);
        await(&call);
        misses = disarm(fail_nth) ? 0 : misses + 1;
        EQUAL(call.result, call.outcome ? -EAGAIN : 0);
        failures += call.outcome == FLEXSC_OUTCOME_NOT_EXECUTED;

        EQUAL(run(CALL(poll)), 0);
        close(fail_nth);
        flexsc__core_close(&core);
    }
    return failures;
}

/*
 * A thread needs a worker, a task and an ID. Refills of slabs and of kmemleak's tables come between
 * them at varying places and may fail harmlessly, so one sweep can step over any of the three.
 */
static void fail_each_allocation(bool by_owner)
{
    for (int sweeps = 1; fail_thread_creation(by_owner) < 3; sweeps++)
        COMPARE(sweeps, <, 12);
}

TEST_DEBUG(thread_creation_survives_each_failed_allocation)
{
    fail_each_allocation(true);
    fail_each_allocation(false);
}
