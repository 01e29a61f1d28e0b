// SPDX-License-Identifier: MIT
/* flexsc_register(), flexsc_wait() and the shared memory, used well and badly. */
#include <pthread.h>
#include <sys/mman.h>

#include "../support/posted.h"

static long try_register(struct flexsc_params params)
{
    return syscall(FLEXSC_NR_REGISTER, &params, sizeof(params));
}

static void check_it_works(void)
{
    EQUAL(run(CALL(getppid)), getppid());
}

TEST_ONCE(bad_registrations_are_refused)
{
    uint32_t twice[] = {1, 1}, absent[] = {63};
    const struct flexsc_params invalid[] = {
        {.pages = 0},
        {.pages = FLEXSC_MAX_PAGES + 1},
        {.pages = 1, .flags = FLEXSC_REGISTER_GROW << 1},
        {.pages = 1, .reserved = 1},
        {.pages = 1, .spin_us = FLEXSC_MAX_SPIN_US + 1},
        {.pages = 1, .nr_cores = 1U << 30},
        {.pages = 1, .nr_cores = 2, .cores = (uintptr_t)twice},
        {.pages = 1, .nr_cores = 1, .cores = (uintptr_t)absent},
    };
    struct flexsc_params *read_only = mmap(0, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    for (size_t i = 0; i < LENGTH(invalid); i++)
        FAILS_WITH(try_register(invalid[i]), EINVAL);
    FAILS_WITH(try_register((struct flexsc_params){.pages = 1, .nr_cores = 1}), EFAULT);
    FAILS_WITH(syscall(FLEXSC_NR_REGISTER, NULL, sizeof(*invalid)), EFAULT);
    FAILS_WITH(syscall(FLEXSC_NR_REGISTER, invalid, 8L), EINVAL);

    read_only->pages = 1;
    OK(mprotect(read_only, 4096, PROT_READ));
    FAILS_WITH(syscall(FLEXSC_NR_REGISTER, read_only, sizeof(*read_only)), EFAULT);
    CHECK(!strstr(read_file("/proc/self/maps"), "[flexsc]"));

    FAILS_WITH(syscall(FLEXSC_NR_REGISTER, NULL, 0L), ENXIO);
    FAILS_WITH(syscall(FLEXSC_NR_WAIT, 0L, 0L, NULL), ENXIO);
    start();
    FAILS_WITH(try_register((struct flexsc_params){.pages = 1}), EBUSY);
    check_it_works();
}

TEST_ONCE(a_newer_params_struct_works_if_its_excess_is_zero)
{
    struct {
        struct flexsc_params known;
        uint64_t excess;
    } newer = {{.pages = 1}, 1};

    FAILS_WITH(syscall(FLEXSC_NR_REGISTER, &newer, sizeof(newer)), E2BIG);
    newer.excess = 0;
    OK(syscall(FLEXSC_NR_REGISTER, &newer, sizeof(newer)));
    OK(syscall(FLEXSC_NR_REGISTER, NULL, 0L));
    start();
    check_it_works();
}

static void check_grouping(unsigned flags)
{
    struct stat status;
    const struct flexsc__call *kinds[] = {CALL(stat, "/", &status), CALL(lstat, "/", &status),
                                          CALL(getuid)};
    const uint32_t each = 50;

    start_with(&(struct flexsc_config){.flags = flags});
    for (uint32_t i = 0; i < each * LENGTH(kinds); i++)
        flexsc__submit(&core, kinds[i % LENGTH(kinds)]);
    OK(flexsc__wait(&core, each * LENGTH(kinds), NULL));

    /* A new core hands its entries out in order. */
    for (uint32_t kind = 0; kind < LENGTH(kinds); kind++)
        for (uint32_t i = 0; i < each; i++)
            EQUAL(flexsc__reap(&core), i * LENGTH(kinds) + kind);
    flexsc__core_close(&core);
}

TEST_STEADY(calls_of_one_kind_run_together)
{
    check_grouping(0);
    check_grouping(FLEXSC_CONFIG_NO_PARKING);
}

TEST_STEADY(one_trap_runs_a_whole_batch)
{
    static struct call calls[512];

    start();
    long waits = counter("waits"), threads = counter("threads_created");

    for (size_t i = 0; i < LENGTH(calls); i++)
        post(&calls[i], ON_A_THREAD);
    EQUAL(syscall(FLEXSC_NR_WAIT, 0L, 1L, NULL), LENGTH(calls));
    collect();
    for (size_t i = 0; i < LENGTH(calls); i++)
        COMPARE(calls[i].result, >, 0);
    EQUAL(counter("waits") - waits, 1);
    EQUAL(counter("threads_created") - threads, 1);
}

TEST(wait_checks_its_arguments_and_keeps_its_deadline)
{
    struct timespec deadline, now;

    start();
    FAILS_WITH(syscall(FLEXSC_NR_WAIT, 1L << 30, 0L, NULL), EINVAL);
    EQUAL(flexsc__wait(&core, core.nr_entries + 1, NULL), -EINVAL);
    EQUAL(flexsc__wait(&core, 1, &(struct timespec){0, -1}), -EINVAL);
    EQUAL(flexsc__wait(&core, 1, (struct timespec *)8), -EFAULT);
    EQUAL(flexsc__wait(&core, 1, &(struct timespec){0, 0}), -ETIMEDOUT);

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_nsec = 999999999;
    EQUAL(flexsc__wait(&core, 1, &deadline), -ETIMEDOUT);
    clock_gettime(CLOCK_MONOTONIC, &now);
    CHECK(now.tv_sec > deadline.tv_sec);
    check_it_works();
}

static long wake(pid_t tid)
{
    return syscall(FLEXSC_NR_WAIT, (long)FLEXSC_WAIT_WAKE, (long)tid, NULL);
}

enum {
    WAKE_ROUNDS = 200
};
static int wakes_seen;

static void *wake_the_main_thread(void *unused)
{
    FAILS_WITH(wake(gettid()), ENXIO);
    for (int round = 0; round < WAKE_ROUNDS; round++) {
        OK(wake(getpid()));
        while (__atomic_load_n(&wakes_seen, __ATOMIC_ACQUIRE) == round)
            sched_yield();
    }
    return unused;
}

TEST(a_wake_up_is_never_lost)
{
    pthread_t thread;

    start();
    FAILS_WITH(wake(getppid()), ESRCH);
    EQUAL(pthread_create(&thread, NULL, wake_the_main_thread, NULL), 0);
    for (int round = 1; round <= WAKE_ROUNDS; round++) {
        EQUAL(syscall(FLEXSC_NR_WAIT, 0L, 1L, NULL), 0);
        __atomic_store_n(&wakes_seen, round, __ATOMIC_RELEASE);
    }
    pthread_join(thread, NULL);
    check_it_works();
}

/* Submits entry 0 as it is given. */
static struct flexsc_entry run_raw(struct flexsc_entry entry)
{
    core.entries[0] = entry;
    flexsc__push(&core, 0);
    EQUAL(flexsc__wait(&core, 1, NULL), 0);
    core.control->cq_head = ++core.cq_head;
    return core.entries[0];
}

TEST(malformed_entries_are_not_executed)
{
    const struct flexsc_entry malformed[] = {
        {.nr = SYS_getpid, .status = FLEXSC_STATUS_FREE},
        {.nr = SYS_getpid, .status = FLEXSC_STATUS_SUBMITTED, .nargs = 7},
        {.nr = SYS_getpid, .status = FLEXSC_STATUS_SUBMITTED, .flags = 0x80},
    };

    start();
    for (size_t i = 0; i < LENGTH(malformed); i++) {
        struct flexsc_entry entry = run_raw(malformed[i]);

        EQUAL(entry.result, -EINVAL);
        EQUAL(entry.outcome, FLEXSC_OUTCOME_NOT_EXECUTED);
    }
    core.entries[0].flags = 0;
    CHECK(refused(&(struct flexsc__call){.nr = __X32_SYSCALL_BIT | SYS_getpid}));
    CHECK(refused(&(struct flexsc__call){.nr = UINT32_MAX}));
    check_it_works();
}

TEST(arguments_beyond_nargs_are_zero)
{
    struct flexsc_entry entry = {.nr = SYS_umask, .status = FLEXSC_STATUS_SUBMITTED, .args = {077}};

    start();
    run_raw(entry);
    EQUAL(syscall(SYS_umask, 0), 0);
}

TEST(garbage_in_the_ring_is_reported_once)
{
    struct call blocked;
    int fds[2];
    char byte;

    start();
    OK(pipe(fds));
    post_blocked(&blocked, CALL(read, fds[0], &byte, 1));

    const uint32_t garbage[] = {core.nr_entries, UINT32_MAX, blocked.index};

    for (size_t i = 0; i < LENGTH(garbage); i++) {
        flexsc__push(&core, garbage[i]);
        EQUAL(flexsc__wait(&core, 1, NULL), -EINVAL);
        EQUAL(flexsc__wait(&core, 0, NULL), 0);
    }
    core.control->sq_tail = core.sq_tail += 1U << 30;
    EQUAL(flexsc__wait(&core, 1, NULL), -EINVAL);

    OK(write(fds[1], "x", 1));
    EQUAL(await(&blocked), 1);
    check_it_works();
}

TEST(an_entry_rewritten_in_flight_changes_nothing)
{
    char byte = 0, other = 0;
    struct call call;
    int fds[2];

    start();
    tcp_pair(fds);
    post_blocked(&call, CALL(read, fds[0], &byte, 1));
    EQUAL(core.entries[call.index].status, FLEXSC_STATUS_BUSY);
    core.entries[call.index] =
        (struct flexsc_entry){.nr = SYS_exit, .args = {0, (uintptr_t)&other, 1}};

    OK(write(fds[1], "x", 1));
    EQUAL(await(&call), 1);
    CHECK(byte == 'x' && !other);
}

TEST(the_pages_can_be_unmapped_with_calls_in_flight)
{
    struct call call;
    char byte = 0;
    int fds[2];

    start();
    tcp_pair(fds);
    post_blocked(&call, CALL(read, fds[0], &byte, 1));
    CHECK(mremap(core.control, core.map_size, 2 * core.map_size, MREMAP_MAYMOVE) == MAP_FAILED);
    OK(munmap(core.control, core.map_size));

    OK(write(fds[1], "x", 1));
    EQUAL(flexsc__wait(&core, 1, NULL), 0);
    EQUAL(byte, 'x');
}
