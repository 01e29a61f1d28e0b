// SPDX-License-Identifier: MIT
/* Core specialisation: where calls run, and how cores are recruited and released. */
#include <sched.h>

#include "../support/posted.h"

static void pin(int cpu)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    OK(sched_setaffinity(0, sizeof(cpus), &cpus));
}

static void spin(void)
{
    for (;;)
        continue;
}

static void start_on_three_cores(unsigned flags)
{
    pin(0);
    start_with(
        &(struct flexsc_config){.flags = flags, .nr_cores = 3, .cores = (unsigned[]){3, 2, 1}});
}

/* Polls, and traps only if the kernel asks for it. */
static long await_without_waiting(struct call *call)
{
    EQUAL(flexsc__flush(&core), 0);
    for (collect(); !call->done; collect())
        sched_yield();
    return call->result;
}

static long cores_in_use(void)
{
    long released = counter("cores_released");

    return counter("cores_recruited") - released;
}

static void check_light_load_uses_one_core(void)
{
    EVENTUALLY(cores_in_use() == 0);
    long first = counter("executed_on_cpu3");

    for (int i = 0; i < 200; i++)
        COMPARE(run(ON_A_THREAD), >, 0);
    EQUAL(counter("executed_on_cpu3") - first, 200);
}

/* Each read is made to park first, and all are then woken at once. */
static void make_a_backlog(void)
{
    static struct call reads[256], writes[256];
    static int fds[256][2];
    static char bytes[256];

    for (size_t i = 0; i < LENGTH(fds) && !fds[i][0]; i++)
        tcp_pair(fds[i]);
    for (size_t i = 0; i < LENGTH(fds); i++)
        post(&reads[i], CALL(read, fds[i][0], &bytes[i], 1));
    for (size_t i = 0; i < LENGTH(fds); i++)
        post(&writes[i], CALL(write, fds[i][1], "x", 1));
    for (size_t i = 0; i < LENGTH(fds); i++)
        CHECK(await_without_waiting(&reads[i]) == 1 && await_without_waiting(&writes[i]) == 1);
}

TEST_ONCE(cores_are_recruited_under_backlog_and_released_after)
{
    start_on_three_cores(0);
    check_light_load_uses_one_core();

    long executed = counter("executed"), off_owner = counter("executed_off_owner");
    long parked = counter("parked"), on_cpu0 = counter("executed_on_cpu0");
    long on_cpu1 = counter("executed_on_cpu1"), on_cpu2 = counter("executed_on_cpu2");

    for (int i = 0; i < 5; i++)
        make_a_backlog();
    COMPARE(counter("parked"), >, parked);
    COMPARE(counter("executed_on_cpu2"), >, on_cpu2);
    COMPARE(counter("executed_on_cpu1"), >, on_cpu1);
    EQUAL(counter("executed_on_cpu0"), on_cpu0);
    EQUAL(counter("executed_off_owner") - off_owner, counter("executed") - executed);

    check_light_load_uses_one_core();
    EVENTUALLY(cores_in_use() == 0);
    long spin_ns = counter("spin_ns"), recruited = counter("cores_recruited");

    usleep(200000);
    EQUAL(counter("spin_ns"), spin_ns);
    EQUAL(counter("cores_recruited"), recruited);
}

TEST_ONCE(a_busy_core_is_not_recruited)
{
    pin(2);
    pid_t hog = start_child(spin);

    start_on_three_cores(0);
    long on_cpu1 = counter("executed_on_cpu1"), on_cpu2 = counter("executed_on_cpu2");

    while (counter("executed_on_cpu1") == on_cpu1)
        make_a_backlog();
    long taken = counter("executed_on_cpu2") - on_cpu2;

    OK(kill(hog, SIGKILL));
    reap_child(hog);
    EQUAL(taken, 0);
}

TEST_ONCE(a_remote_owner_runs_calls_in_place_of_sleeping)
{
    long by_owner = counter("executed_by_owner"), threads = counter("threads_created");
    struct call call;
    int fds[2];
    char byte;

    start_on_three_cores(0);
    tcp_pair(fds);
    for (int i = 0; i < 20; i++) {
        post(&call, CALL(write, fds[0], "x", 1));
        EQUAL(await(&call), 1);
        EQUAL(run(CALL(read, fds[1], &byte, 1)), 1);
    }
    EQUAL(counter("executed_by_owner") - by_owner, 40);
    EQUAL(counter("threads_created"), threads);
}

TEST_ONCE(an_owner_that_runs_its_own_calls_is_left_alone_in_the_end)
{
    start();
    COMPARE(run(ON_A_THREAD), >, 0);
    EVENTUALLY(live_syscall_threads() == 0);
    COMPARE(run(ON_A_THREAD), >, 0);
}

TEST_ONCE(a_polling_core_needs_no_trap)
{
    struct call call;
    int without_trap = 0;

    pin(0);
    start_with(&(struct flexsc_config){.spin_us = 10000, .nr_cores = 1, .cores = (unsigned[]){1}});
    /* A busy host can stall either core for longer than the spin, so wait for a clean streak. */
    while (without_trap < 50) {
        uint64_t waits = core.counts.waits;

        post(&call, ON_A_THREAD);
        await_without_waiting(&call);
        without_trap = core.counts.waits == waits ? without_trap + 1 : 0;
    }
    COMPARE(call.result, >, 0);
}

TEST_ONCE(submitting_as_the_worker_goes_idle_loses_no_wake_up)
{
    struct call call;

    start_on_three_cores(FLEXSC_CONFIG_NO_SPIN);
    for (int round = 0; round < environment_number("ROUNDS", 5000); round++) {
        post(&call, ON_A_THREAD);
        await_without_waiting(&call);
        for (volatile int delay = round % 50 * 20; delay; delay--)
            continue;
        EQUAL(call.outcome, 0);
    }
}

TEST_ONCE(a_remote_sibling_takes_over_without_the_owner)
{
    struct call reader, writer;
    int fds[2];
    char byte;

    start_on_three_cores(0);
    OK(pipe(fds));
    post(&reader, CALL(read, fds[0], &byte, 1));
    post(&writer, CALL(write, fds[1], "x", 1));
    await_without_waiting(&reader);
    EQUAL(reader.result, 1);
}

TEST_ONCE(a_worker_never_spins_on_the_owners_core)
{
    pin(1);
    start_with(&(struct flexsc_config){.spin_us = 10000, .nr_cores = 1, .cores = (unsigned[]){1}});
    long spin_ns = counter("spin_ns");

    for (int i = 0; i < 20; i++)
        COMPARE(run(ON_A_THREAD), >, 0);
    EQUAL(counter("spin_ns"), spin_ns);
}

TEST_ONCE(local_calls_follow_the_owner)
{
    start();
    for (int cpu = 0; cpu < 4; cpu++) {
        char name[32];

        snprintf(name, sizeof(name), "executed_on_cpu%d", cpu);
        long before = counter(name);

        pin(cpu);
        COMPARE(run(ON_A_THREAD), >, 0);
        EQUAL(counter(name) - before, 1);
    }
}

TEST(short_calls_need_few_threads)
{
    static struct call calls[500];
    int null = (int)OK(open("/dev/null", O_WRONLY));
    long created = counter("threads_created"), handoffs = counter("handoffs");

    start();
    for (int round = 0; round < 10; round++) {
        for (size_t i = 0; i < LENGTH(calls); i++)
            post(&calls[i], i % 2 ? CALL(getpid) : CALL(write, null, "x", 1));
        for (size_t i = 0; i < LENGTH(calls); i++)
            COMPARE(await(&calls[i]), >, 0);
    }
    /* If the host stalls a core for a tick, its call counts as long, and takes the spare. */
    handoffs = counter("handoffs") - handoffs;
    COMPARE(handoffs, <=, 50);
    COMPARE(counter("threads_created") - created, <=, 6 + handoffs);
}
