// SPDX-License-Identifier: MIT
/* Threads that come and go, fork, exec, and changes of identity. */
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/prctl.h>

#include "threads.h"

enum {
    NOBODY = 65534
};

static int fds[2];
static atomic_long finished, handled;

static void *block_in_read(void *unused)
{
    char byte;

    EQUAL(read(fds[0], &byte, 1), 1);
    return unused;
}

static void *keep_calling(void *unused)
{
    /* A call that a signal interrupts is made at home, so not every one is posted. */
    while (!finished)
        await_carriers();
    return unused;
}

static void *roam_once(void *unused)
{
    roam();
    return unused;
}

TEST(setuid_reaches_every_home_and_carrier)
{
    const char *nobody = "Uid:\t65534\t65534\t65534\t65534\nGid:\t65534\t65534\t65534\t65534";

    OK(pipe(fds));
    pthread_t reader = start_blocked(block_in_read, NULL), busy = start_thread(keep_calling, NULL);

    OK(setgroups(0, NULL));
    OK(setgid(NOBODY));
    OK(setuid(NOBODY));
    long executed = counter("executed");

    FAILS_WITH(open("/etc/shadow", O_RDONLY), EACCES);
    COMPARE(counter("executed"), >, executed);
    EVENTUALLY(tasks_with("Name:\tflexsc-carrier", nobody) == cores());
    /* The runtime's tasks bear the program's name as they start, and so do its brief clones. */
    EVENTUALLY(tasks_with("Name:\ttest-threads", nobody) == 3 &&
               !tasks_with("Name:\ttest-threads", "Uid:\t0"));

    finished = 1;
    EQUAL(write(fds[1], "x", 1), 1);
    join_thread(reader);
    join_thread(busy);
}

static void *cancel_readers(void *unused)
{
    while (!finished) {
        pthread_t reader = start_thread(block_in_read, NULL);

        COMPARE(getppid(), >, 0);
        EQUAL(pthread_cancel(reader), 0);
        EQUAL(join_thread(reader), PTHREAD_CANCELED);
    }
    return unused;
}

TEST(setgid_ends_although_threads_are_being_cancelled)
{
    OK(pipe(fds));
    pthread_t canceller = start_thread(cancel_readers, NULL);

    for (int i = 0; i < 50; i++) {
        usleep(2000);
        OK(setgid(0));
    }
    finished = 1;
    join_thread(canceller);
}

static void *drop_own_rights(void *unused)
{
    roam();
    OK(syscall(SYS_setresuid, NOBODY, NOBODY, NOBODY));
    FAILS_WITH(open("/etc/shadow", O_RDONLY), EACCES);
    check_stays_home();
    return unused;
}

static void filter_call(int nr, int error)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, nr, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(rules), rules}));
}

static void *check_filtered(void *unused)
{
    FAILS_WITH(syscall(SYS_getpgrp), EDOM);
    check_stays_home();
    return unused;
}

static void *filter_own_calls(void *unused)
{
    roam();
    filter_call(SYS_getpgrp, EDOM);
    run_threads(check_filtered, 1);
    return check_filtered(unused);
}

static void *check_pinned(void *unused)
{
    char byte;

    EQUAL(read(fds[0], &byte, 1), 1);
    for (int i = 0; i < 20; i++) {
        check_stays_home();
        EQUAL(sched_getcpu(), 0);
    }
    return unused;
}

TEST(a_thread_that_differs_from_the_carriers_stays_at_home)
{
    cpu_set_t first = {0};

    run_threads(drop_own_rights, 1);
    run_threads(filter_own_calls, 1);

    if (cores() > 1) {
        OK(pipe(fds));
        pthread_t thread = start_blocked(check_pinned, NULL);

        CPU_SET(0, &first);
        EQUAL(pthread_setaffinity_np(thread, sizeof(first), &first), 0);
        EQUAL(write(fds[1], "x", 1), 1);
        join_thread(thread);
    }

    roam();
    OK(open("/etc/shadow", O_RDONLY));
}

TEST(carriers_follow_the_last_thread_through_a_change)
{
    run_threads(roam_once, 2);
    OK(syscall(SYS_setresuid, NOBODY, NOBODY, NOBODY));
    roam();
    FAILS_WITH(open("/etc/shadow", O_RDONLY), EACCES);
    EVENTUALLY(!tasks_with("Uid:\t0", ""));
}

static void count_signal(int sig)
{
    (void)sig;
    handled++;
}

static void make_threads(void)
{
    long before = handled;

    run_threads(roam_once, 3);
    EQUAL(gettid(), getpid());
    raise(SIGUSR1);
    EQUAL(handled, before + 1);
}

static void *fork_and_spawn(void *unused)
{
    for (int i = 0; i < 3; i++) {
        char line[16] = "";

        roam();
        in_child(make_threads);
        FILE *output = popen("echo spawned", "re"); // NOLINT(cert-env33-c)

        CHECK(output && fgets(line, sizeof(line), output));
        EQUAL(strcmp(line, "spawned\n"), 0);
        EQUAL(pclose(output), 0);
    }
    return unused;
}

TEST(fork_and_popen_work_under_load)
{
    pthread_t busy[3];

    handle(SIGUSR1, count_signal, 0);
    for (size_t i = 0; i < LENGTH(busy); i++)
        busy[i] = start_thread(keep_calling, NULL);
    run_threads(fork_and_spawn, 2);

    /* The child of popen() shares this memory while it resets its handlers. */
    EQUAL(pthread_kill(busy[0], SIGUSR1), 0);
    EVENTUALLY(handled == 1);
    finished = 1;
    for (size_t i = 0; i < LENGTH(busy); i++)
        join_thread(busy[i]);
}

static sem_t places;
static __thread long fresh = 7;

static void *come_and_go(void *number)
{
    volatile long on_stack = (long)number;

    EQUAL(fresh, 7);
    fresh = (long)number;
    COMPARE(getppid(), >, 0);
    EQUAL(fresh, on_stack);
    sem_post(&places);
    return NULL;
}

static long mappings(void)
{
    long count = 0;

    for (const char *text = read_file("/proc/self/maps"); *text; text++)
        count += *text == '\n';
    return count;
}

TEST(detached_threads_come_and_go)
{
    long count = environment_number("THREADS", 1000), executed = counter("executed");

    sem_init(&places, 0, 16);
    for (long i = 0; i < count; i++) {
        OK(sem_wait(&places));
        EQUAL(pthread_detach(start_thread(come_and_go, (void *)i)), 0);
    }
    EVENTUALLY(tasks_with("Name:\ttest-threads", "") == 1);
    COMPARE(counter("executed") - executed, >=, count);
    /* libc keeps up to 40 MB of stacks. */
    COMPARE(mappings(), <, 500);
    COMPARE(read_number("/proc/self/status", "VmRSS:"), <, 16 << 10);
}

static void *outlive_main(void *raw)
{
    usleep(50000);
    roam();
    EQUAL(write(fds[1], "x", 1), 1);
    if (raw)
        syscall(SYS_exit, 0);
    return NULL;
}

static void exit_main_thread(void)
{
    start_thread(outlive_main, NULL);
    pthread_exit(NULL);
}

static void exit_threads_without_libc(void)
{
    start_thread(outlive_main, "raw");
    syscall(SYS_exit, 0);
}

TEST(the_process_ends_with_its_last_thread)
{
    char bytes[3];

    OK(pipe(fds));
    in_child(exit_main_thread);
    with_statistics(exit_threads_without_libc);
    COMPARE(statistic("posted_calls"), >, 0);
    EQUAL(read(fds[0], bytes, sizeof(bytes)), 2);
}

static void *exec_exit_7(void *unused)
{
    roam();
    execl("/bin/sh", "sh", "-c", "exit 7", NULL);
    return unused;
}

static void exec_with_calls_blocked(void)
{
    start_blocked(block_in_read, NULL);
    run_threads(exec_exit_7, 1);
}

static void read_in_threads(void)
{
    run_threads(block_in_read, 8);
}

static pid_t start_readers(void)
{
    long waited = calls_that_waited();
    pid_t child = start_child(read_in_threads);

    EVENTUALLY(calls_that_waited() >= waited + 8);
    return child;
}

static void wake_readers(void)
{
    pid_t child = start_readers();

    EQUAL(write(fds[1], "12345678", 8), 8);
    EQUAL(reap_child(child), 0);
}

/* One carrier opens descriptors for a parked call while another compares a thread with itself. */
TEST_ONCE(threads_that_arrive_together_all_leave_home)
{
    OK(pipe(fds));
    for (int i = 0; i < 50; i++)
        wake_readers();
}

TEST(exec_kill_stop_and_continue_work_with_calls_blocked)
{
    int status;

    OK(pipe(fds));
    EQUAL(reap_child(start_child(exec_with_calls_blocked)), 7 << 8);

    pid_t child = start_readers();

    OK(kill(child, SIGKILL));
    EQUAL(reap_child(child), SIGKILL);

    child = start_readers();
    OK(kill(child, SIGSTOP));
    EQUAL(waitpid(child, &status, WUNTRACED), child);
    CHECK(WIFSTOPPED(status));
    EQUAL(write(fds[1], "12345678", 8), 8);
    OK(kill(child, SIGCONT));
    EQUAL(reap_child(child), 0);
}

#define FILTERED "a seccomp filter kills for a call that the user engine needs"

static void run_without_flexsc(void)
{
    OK(dup2((int)OK(open("/tmp/output", O_WRONLY | O_CREAT | O_TRUNC, 0644)), STDERR_FILENO));
    unsetenv("LD_PRELOAD");
    unsetenv("FLEXSC_ENGINE");
    /* That is epoll_wait(). */
    execlp("filtered", "filtered", "-232", "flexsc-threads", "sh", "-c",
           "threadbench yield 10 >/dev/null && exit 7", NULL);
}

TEST(under_a_filter_that_leaves_no_engine_a_program_runs_natively_unless_it_is_required)
{
    unsetenv("FLEXSC_REQUIRE");
    EQUAL(reap_child(start_child(run_without_flexsc)), 7 << 8);
    EQUAL(
        strcmp(read_file("/tmp/output"), "flexsc-threads: running without FlexSC: " FILTERED "\n"),
        0);
    setenv("FLEXSC_REQUIRE", "1", 1);
    EQUAL(reap_child(start_child(run_without_flexsc)), 126 << 8);
    CHECK(strstr(read_file("/tmp/output"), "cannot start FlexSC: " FILTERED));
    run_threads(roam_once, 1);
}
