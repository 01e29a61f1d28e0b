// SPDX-License-Identifier: MIT
/* By default, a call is posted only where that pays. */
#include <sys/socket.h>

#include "threads.h"

enum {
    CROWD = 32,
    CALLS = 40000,
    CALLS_BETWEEN_MEETINGS = 100
};

static pthread_barrier_t barrier;
static long calls_each;

static void *call_often(void *unused)
{
    int fd = (int)OK(socket(AF_INET, SOCK_DGRAM, 0));
    char byte;

    for (long i = 0; i < calls_each; i++) {
        /* At home a thread could make all its calls in one time slice, and so be no crowd. */
        if (i % CALLS_BETWEEN_MEETINGS == 0)
            pthread_barrier_wait(&barrier);
        FAILS_WITH(recv(fd, &byte, 1, MSG_DONTWAIT), EAGAIN);
    }
    OK(close(fd));
    return unused;
}

/* Returns how many were posted. */
static long make_calls(long threads, long calls)
{
    long posted = counter("posted");

    calls_each = calls / threads;
    pthread_barrier_init(&barrier, NULL, threads);
    run_threads(call_often, threads);
    return counter("posted") - posted;
}

static void call_alone(void)
{
    use_one_core();
    COMPARE(make_calls(1, CALLS), <, CALLS / 10);
}

TEST_ADAPTIVE(a_lone_thread_traps_and_the_statistics_say_why)
{
    with_statistics(call_alone);
    CHECK(strstr(read_file(getenv("FLEXSC_STATS")), "the load was too light to batch"));
}

TEST_ADAPTIVE(posting_follows_the_load_up_and_down)
{
    use_one_core();
    COMPARE(make_calls(1, 4000), <, 2000);
    COMPARE(make_calls(CROWD, 4L * CALLS), >, 2L * CALLS);
    COMPARE(make_calls(1, CALLS), <, CALLS / 10);
}

TEST_ADAPTIVE(short_lived_threads_never_leave_home)
{
    /* The main thread's own calls may be posted. */
    for (int i = 0; i < 20; i++)
        make_calls(CROWD, CROWD);
    COMPARE(make_calls(CROWD, CROWD * 8L), <, CROWD * 4);
    COMPARE(make_calls(CROWD, CALLS), >, 0);
}

static void *ask_for_ids(void *unused)
{
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < 500; i++) {
        EQUAL(access("/", F_OK), 0);
        COMPARE(getppid(), >, 0);
    }
    return unused;
}

TEST_ADAPTIVE(a_brief_call_traps_on_the_carrier)
{
    use_one_core();
    long trapped = count_traps() ? traps(SYS_getppid) : -1, posted = counter("posted");

    pthread_barrier_init(&barrier, NULL, CROWD);
    run_threads(ask_for_ids, CROWD);
    if (trapped >= 0)
        EQUAL(traps(SYS_getppid) - trapped, CROWD * 500);
    COMPARE(counter("posted") - posted, <, CROWD * 600);
    COMPARE(counter("posted") - posted, >, 500);
}
