// SPDX-License-Identifier: MIT
/* Tracepoints, counters and thread names. */
#include "../support/posted.h"

TEST(tracepoints_follow_a_call)
{
    const char *events[] = {"flexsc_submit", "flexsc_start", "flexsc_block", "flexsc_complete"};
    struct call call;
    char byte, text[64];
    int fds[2];

    write_file(TRACING "trace", "");
    write_file(TRACING "events/flexsc/enable", "1");
    start();
    OK(pipe(fds));
    post_blocked(&call, CALL(read, fds[0], &byte, 1));
    OK(write(fds[1], "x", 1));
    EQUAL(await(&call), 1);
    write_file(TRACING "events/flexsc/enable", "0");

    const char *trace = read_file(TRACING "trace");

    for (size_t i = 0; i < LENGTH(events); i++) {
        snprintf(text, sizeof(text), "%s: owner=%d entry=0 nr=0 ", events[i], gettid());
        trace = strstr(trace, text);
        if (!trace)
            FAIL("no \"%s\" in its place", text);
    }
    CHECK(strstr(trace, "result=1 outcome=0"));
}

TEST(syscall_threads_are_named_after_their_owner)
{
    char path[64], name[32];

    start();
    snprintf(path, sizeof(path), "/proc/%d/comm", syscall_thread());
    snprintf(name, sizeof(name), "flexsc-%d\n", gettid());
    CHECK(strcmp(read_file(path), name) == 0);
}

TEST_ONCE(the_counters_count)
{
    const char *names[] = {"posted", "executed", "not_executed", "cancelled",
                           "parked", "handoffs", "batches_of_4"};
    const long expected[] = {4, 3, 1, 2, 1, 1, 1};
    long before[LENGTH(names)];
    struct call calls[4];
    int pipe_fds[2], sockets[2];
    char byte, line[64];

    OK(pipe(pipe_fds));
    tcp_pair(sockets);
    for (size_t i = 0; i < LENGTH(names); i++)
        before[i] = counter(names[i]);

    start();
    post(&calls[0], CALL(gettid));
    post(&calls[1], CALL(getpid));
    post(&calls[2], CALL(read, pipe_fds[0], &byte, 1));
    post(&calls[3], CALL(read, sockets[0], &byte, 1));
    await(&calls[0]);
    snprintf(line, sizeof(line), "\n%d %d 512 ", getpid(), gettid());
    CHECK(strstr(read_file("/proc/flexsc/owners"), line));
    CHECK(strstr(read_file("/proc/flexsc/owners"), " 4 1 2 0\n"));
    cancel(&calls[2]);
    cancel(&calls[3]);

    for (size_t i = 0; i < LENGTH(names); i++)
        if (counter(names[i]) - before[i] != expected[i])
            FAIL("%s rose by %ld", names[i], counter(names[i]) - before[i]);
}
