// SPDX-License-Identifier: MIT
/* The runtime needs nothing that the program can use up, and only a success changes its mode. */
#include <linux/seccomp.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "threads.h"

enum {
    TASKS = 40
};

static int fds[2];
static atomic_long handled, finished, reading;

static void count_signal(int sig)
{
    (void)sig;
    handled++;
}

static void *compute_between_calls(void *unused)
{
    while (!finished) {
        COMPARE(getppid(), >, 0);
        for (volatile int i = 0; i < 50000; i++)
            continue;
    }
    return unused;
}

TEST(signals_and_setuid_work_with_the_signal_queue_full)
{
    sigset_t blocked;

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGRTMIN + 3);
    OK(sigprocmask(SIG_BLOCK, &blocked, NULL));
    handle(SIGUSR1, count_signal, 0);
    pthread_t thread = start_thread(compute_between_calls, NULL);

    roam();
    OK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){50, 50}));
    while (!sigqueue(getpid(), SIGRTMIN + 3, (union sigval){0}))
        continue;
    for (long i = 1; i <= 20; i++) {
        EQUAL(pthread_kill(thread, SIGUSR1), 0);
        EVENTUALLY(handled == i);
    }
    finished = 1;
    join_thread(thread);
    OK(setuid(unused_user()));
    roam();
}

static void *read_a_byte(void *unused)
{
    char byte;

    reading++;
    EQUAL(read(fds[0], &byte, 1), 1);
    return unused;
}

static void do_nothing(void)
{
}

/* The last place under the limit goes to `last`. */
static void fill_the_limit(void (*last)(void))
{
    pthread_t readers[TASKS - 2];

    OK(pipe(fds));
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){TASKS, TASKS}));
    OK(setuid(unused_user()));
    for (size_t i = 0; i < LENGTH(readers); i++) {
        /* Each of these takes a syscall thread too. */
        readers[i] = (i < TASKS / 4 ? start_blocked : start_thread)(read_a_byte, NULL);
        EVENTUALLY(reading > (long)i);
    }
    last();
    for (size_t i = 0; i < LENGTH(readers); i++)
        EQUAL(write(fds[1], "x", 1), 1);
    for (size_t i = 0; i < LENGTH(readers); i++)
        join_thread(readers[i]);
}

static void *nothing(void *unused)
{
    return unused;
}

static void make_a_thread(void)
{
    run_threads(nothing, 1);
}

TEST(carriers_give_way_to_threads)
{
    fill_the_limit(make_a_thread);
}

static void spawn_true(void)
{
    pid_t child;

    EQUAL(posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, NULL), 0);
    EQUAL(reap_child(child), 0);
}

static void fork_a_child(void)
{
    in_child(do_nothing);
}

static void (*make_a_process)(void);

/* The limit leaves room for the program's two threads and one child. */
static void make_it_beside_carriers(void)
{
    OK(pipe(fds));
    OK(setuid(unused_user()));
    pthread_t reader = start_blocked(read_a_byte, NULL);

    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){3, 3}));
    make_a_process();
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){2, 2}));
    FAILS_WITH(fork(), EAGAIN);
    EQUAL(write(fds[1], "x", 1), 1);
    join_thread(reader);
}

TEST(carriers_give_way_to_fork_and_spawn)
{
    make_a_process = fork_a_child;
    in_child(make_it_beside_carriers);
    make_a_process = spawn_true;
    in_child(make_it_beside_carriers);
}

static void *fail_to_change(void *unused)
{
    const struct sched_param too_high = {1000};
    const cpu_set_t none = {0};

    FAILS_WITH(syscall(SYS_pkey_alloc, 1, 0), EINVAL);
    CHECK(syscall(SYS_userfaultfd, -1) < 0);
    FAILS_WITH(syscall(SYS_signalfd4, -1, NULL, 0, 0), EINVAL);
    FAILS_WITH(unshare(CLONE_NEWUSER), EINVAL);
    FAILS_WITH(sched_setscheduler(0, SCHED_FIFO, &too_high), EINVAL);
    FAILS_WITH(sched_setaffinity(0, sizeof(none), &none), EINVAL);
    FAILS_WITH(sched_setaffinity(getpid(), sizeof(none), &none), EINVAL);
    FAILS_WITH(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, 1), EFAULT);
    FAILS_WITH(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, 1), EFAULT);
    roam();
    return unused;
}

static void fail_in_a_thread(void)
{
    run_threads(fail_to_change, 1);
    roam();
}

static void *lower_own_priority(void *unused)
{
    roam();
    OK(setpriority(PRIO_PROCESS, 0, 5));
    check_stays_home();
    return unused;
}

static void succeed_in_a_thread(void)
{
    run_threads(lower_own_priority, 1);
}

TEST(only_a_call_that_succeeds_keeps_a_thread_home)
{
    with_statistics(fail_in_a_thread);
    EQUAL(statistic("threads_staying"), 0);
    with_statistics(succeed_in_a_thread);
    EQUAL(statistic("threads_staying"), 1);
    CHECK(strstr(read_file(getenv("FLEXSC_STATS")), "has its own affinity, priority"));
}
