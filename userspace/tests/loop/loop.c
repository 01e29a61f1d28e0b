// SPDX-License-Identifier: MIT
/* Timers, stopping, threads, forks and settings. */
#include <flexsc.h>
#include <pthread.h>

#include "../support/test.h"

static void check_it_works(void)
{
    struct flexsc_event event = {0};

    EQUAL(flexsc_syscall(&event, SYS_getpid, 0, 0, 0, 0, 0, 0), 0);
    while (flexsc_pending(&event))
        COMPARE(flexsc_run_once(), >=, 0);
    EQUAL(event.ret, getpid());
}

static struct flexsc_timer timers[100];
static uint64_t last_deadline;
static int fired;

static void check_order(struct flexsc_timer *timer)
{
    CHECK(timer->deadline_ >= last_deadline && (timer - timers) % 3);
    last_deadline = timer->deadline_;
    fired++;
}

TEST(timers_fire_in_order_unless_stopped)
{
    EQUAL(flexsc_init(), 0);
    check_it_works();
    EQUAL(flexsc_timer_start(&timers[0], 0), -EINVAL);
    for (size_t i = 0; i < LENGTH(timers); i++) {
        timers[i].handler = check_order;
        EQUAL(flexsc_timer_start(&timers[i], UINT64_MAX - i), 0);
    }
    for (size_t i = 0; i < LENGTH(timers); i++) {
        if (i % 3)
            EQUAL(flexsc_timer_start(&timers[i], i * 7919 % 50 * 1000000), 0);
        else
            flexsc_timer_stop(&timers[i]);
    }
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(fired, 66);
}

static void stop_the_loop(struct flexsc_timer *timer)
{
    EQUAL(flexsc_run_once(), -EDEADLK);
    EQUAL(flexsc_fini(), -EDEADLK);
    flexsc_timer_stop(timer);
    flexsc_stop();
}

TEST(a_stopped_loop_can_go_on)
{
    struct flexsc_timer timer = {.handler = stop_the_loop};
    struct flexsc_event reader = {0};
    int fds[2];
    char byte;

    OK(pipe(fds));
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_read(&reader, fds[0], &byte, 1), 0);
    EQUAL(flexsc_timer_start(&timer, 1000000), 0);
    EQUAL(flexsc_main_loop(), 0);
    CHECK(flexsc_pending(&reader));

    OK(write(fds[1], "x", 1));
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(reader.ret, 1);
}

TEST(fini_frees_events_for_a_new_loop)
{
    struct flexsc_timer timer = {.handler = stop_the_loop};
    struct flexsc_event reader = {0};
    int fds[2];
    char byte;

    OK(pipe(fds));
    for (int round = 0; round < 3; round++) {
        EQUAL(flexsc_init(), 0);
        EQUAL(flexsc_read(&reader, fds[0], &byte, 1), 0);
        EQUAL(flexsc_timer_start(&timer, UINT64_MAX), 0);
        check_it_works();
        EQUAL(flexsc_fini(), 0);
        CHECK(!flexsc_pending(&reader));
    }
}

static void *check_it_has_no_engine(void *unused)
{
    CHECK(!flexsc_engine());
    return unused;
}

TEST(only_a_thread_with_a_loop_has_an_engine)
{
    pthread_t thread;

    CHECK(!flexsc_engine());
    EQUAL(flexsc_init(), 0);
    check_it_works();
    EQUAL(strcmp(flexsc_engine(), on_user_engine() ? "user" : "kernel"), 0);
    EQUAL(pthread_create(&thread, NULL, check_it_has_no_engine, NULL), 0);
    EQUAL(pthread_join(thread, NULL), 0);
    EQUAL(flexsc_fini(), 0);
    CHECK(!flexsc_engine());
}

static void *run_own_loop(void *foreign)
{
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_cancel(foreign), -ENOENT);
    for (int i = 0; i < 50; i++)
        check_it_works();
    return NULL;
}

TEST(each_thread_has_its_own_loop)
{
    struct flexsc_event event = {0};
    pthread_t threads[4];

    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_close(&event, -1), 0);
    for (size_t i = 0; i < LENGTH(threads); i++)
        EQUAL(pthread_create(&threads[i], NULL, run_own_loop, &event), 0);
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);

    EQUAL(flexsc_main_loop(), 0);
    EQUAL(event.ret, -EBADF);
    EQUAL(flexsc_fini(), 0);
    EVENTUALLY(live_syscall_threads() == 0);
}

static pid_t child;

static void fork_here(struct flexsc_event *event)
{
    (void)event;
    child = (pid_t)OK(fork());
}

TEST(a_child_forked_in_a_handler_starts_without_a_loop)
{
    struct flexsc_event event = {.handler = fork_here};

    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_close(&event, -1), 0);
    int status = flexsc_main_loop();

    if (child == 0) {
        EQUAL(status, -ENXIO);
        CHECK(!flexsc_engine());
        EQUAL(flexsc_init(), 0);
    } else {
        EQUAL(status, 0);
        EQUAL(reap_child(child), 0);
    }
    check_it_works();
}

static void make_three_calls(void)
{
    EQUAL(flexsc_init(), 0);
    for (int i = 0; i < 3; i++)
        check_it_works();
    exit(0);
}

TEST(each_process_appends_its_own_stats)
{
    write_file("/tmp/stats", "");
    OK(setenv("FLEXSC_STATS", "/tmp/stats", 1));
    EQUAL(flexsc_init(), 0);
    check_it_works();
    in_child(make_three_calls);
    in_child(make_three_calls);

    /* The first line is this process's, and is provisional. */
    const char *line = read_file("/tmp/stats");

    CHECK(strstr(line, "\"exited\": false") < strchr(line, '\n'));
    CHECK(strstr(line, on_user_engine() ? "\"engine\": \"user\"" : "\"engine\": \"kernel\""));
    EQUAL(read_number("/tmp/stats", "\"posted_calls\": "), 1);
    for (int i = 0; i < 2; i++) {
        CHECK((line = strchr(line, '\n')) && (line = strstr(line, "\"posted_calls\": ")));
        CHECK(strstr(line, "\"posted_calls\": 3,") == line && !strstr(line, "exited"));
    }
}

TEST_ONCE(bad_settings_are_refused)
{
    const char *bad[][2] = {
        {"FLEXSC_CORES", "1,"},
        {"FLEXSC_CORES", "-1"},
        {"FLEXSC_CORES", "1-x"},
        {"FLEXSC_CORES", "0-9999"},
        {"FLEXSC_CORES", "1,1"},
        {"FLEXSC_PAGES", "0"},
        {"FLEXSC_PAGES", "99999999999999999999"},
        {"FLEXSC_PARK", "yes"},
        {"FLEXSC_SPIN_US", "1ms"},
    };

    for (size_t i = 0; i < LENGTH(bad); i++) {
        OK(setenv(bad[i][0], bad[i][1], 1));
        EQUAL(flexsc_init(), -EINVAL);
        OK(unsetenv(bad[i][0]));
    }
    EQUAL(flexsc_init_with(&(struct flexsc_config){.flags = 1U << 31}), -EINVAL);
    EQUAL(flexsc_init_with(&(struct flexsc_config){.reserved = {0, 1}}), -EINVAL);

    OK(setenv("FLEXSC_CORES", "2-1,3", 1));
    EQUAL(flexsc_init(), 0);
    long before = counter("executed_on_cpu2");
    struct flexsc_event event = {0};

    /* A call that the owner cannot make itself while it waits. */
    EQUAL(flexsc_syscall(&event, SYS_times, 0, 0, 0, 0, 0, 0), 0);
    while (flexsc_pending(&event))
        COMPARE(flexsc_run_once(), >=, 0);
    COMPARE(event.ret, >, 0);
    EQUAL(counter("executed_on_cpu2") - before, 1);
}
