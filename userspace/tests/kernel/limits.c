// SPDX-License-Identifier: MIT
/* The sysctls, cgroups and resource limits, and running out of what they allow. */
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "../support/posted.h"

#define SYSCTL "/proc/sys/kernel/flexsc_"

static void cannot_register(void)
{
    EQUAL(flexsc__open(&core, NULL), -EPERM);
}

static void only_root_can_register(void)
{
    start();
    EQUAL(run(CALL(getpid)), getpid());
    flexsc__core_close(&core);
    OK(setuid(1));
    cannot_register();
}

TEST_ONCE(a_sysctl_restricts_or_disables_flexsc)
{
    with_sysctl(SYSCTL "disabled", "1", only_root_can_register);
    with_sysctl(SYSCTL "disabled", "2", cannot_register);
}

static void *register_a_second_thread(void *unused)
{
    EQUAL(flexsc__open(&core, &(struct flexsc_config){.pages = 5}), -EDQUOT);
    for (int i = 0; i < 3; i++) {
        start_with(&(struct flexsc_config){.pages = 4});
        flexsc__core_close(&core);
    }
    return unused;
}

static void share_ten_pages(void)
{
    pthread_t thread;

    start_with(&(struct flexsc_config){.pages = 6});
    EQUAL(pthread_create(&thread, NULL, register_a_second_thread, NULL), 0);
    pthread_join(thread, NULL);
    EQUAL(run(CALL(getpid)), getpid());
}

TEST_ONCE(the_page_limit_is_for_the_whole_process)
{
    with_sysctl(SYSCTL "max_pages", "10", share_ten_pages);
}

static void leave_mappings_behind(void)
{
    start_with(&(struct flexsc_config){.pages = 6});
    COMPARE(run(ON_A_THREAD), >, 0);
    OK(syscall(FLEXSC_NR_REGISTER, NULL, 0L));
    EVENTUALLY(live_syscall_threads() == 0);

    struct flexsc__core second;

    EQUAL(flexsc__open(&second, &(struct flexsc_config){.pages = 6}), -EDQUOT);
    OK(munmap(core.control, core.map_size));
    EQUAL(flexsc__open(&second, &(struct flexsc_config){.pages = 6}), 0);
}

TEST_ONCE(pages_count_for_as_long_as_they_are_mapped)
{
    with_sysctl(SYSCTL "max_pages", "10", leave_mappings_behind);
}

/* With room for one syscall thread, a call that may wait has no spare. */
static void have_one_thread(void)
{
    struct call reader, writer;
    int fds[2];
    char byte;

    OK(pipe(fds));
    start();
    post(&reader, CALL(read, fds[0], &byte, 1));
    post(&writer, CALL(write, fds[1], "x", 1));
    EQUAL(await(&reader), -EAGAIN);
    EQUAL(reader.outcome, FLEXSC_OUTCOME_NOT_EXECUTED);
    EQUAL(await(&writer), -EAGAIN);
    COMPARE(run(ON_A_THREAD), >, 0);
}

static void have_no_thread(void)
{
    struct call sleeper;

    start();
    CHECK(refused(ON_A_THREAD));
    post(&sleeper, CALL(nanosleep, (&(struct timespec){0, 1})));
    EQUAL(await(&sleeper), -EAGAIN);
    EQUAL(sleeper.outcome, FLEXSC_OUTCOME_NOT_EXECUTED);
}

TEST(the_thread_limit_gives_errors_and_no_hang)
{
    with_sysctl(SYSCTL "max_threads", "1", have_one_thread);
    with_sysctl(SYSCTL "max_threads", "0", have_no_thread);
}

/* What waits only for a socket goes on, and what waits only for the disk is sent back to trap. */
static void serve_without_threads(void)
{
    int file = (int)OK(open("/var/tmp", O_TMPFILE | O_RDWR, 0600)), fds[2];
    struct call reader;
    char text[4] = "";

    start();
    tcp_pair(fds);
    CHECK(refused(CALL(write, file, "abc", 3)));
    CHECK(refused(CALL(open, "/proc/version", O_RDONLY | O_NONBLOCK)));
    OK(write(file, "abc", 3));
    OK(fsync(file));
    EQUAL(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED), 0);

    post_blocked(&reader, CALL(read, fds[0], text, 3));
    EQUAL(run(CALL(sendfile, fds[1], file, &(off_t){0}, 3)), 3);
    EQUAL(await(&reader), 3);
    CHECK(strcmp(text, "abc") == 0);
}

TEST(sockets_need_no_thread)
{
    with_sysctl(SYSCTL "max_threads", "0", serve_without_threads);
}

TEST(rlimit_nproc_counts_syscall_threads)
{
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){2, 2}));
    /* A user with no other process. */
    OK(setuid(100000 + getpid()));
    have_one_thread();
}

TEST(the_pids_cgroup_counts_syscall_threads)
{
    write_file(cgroup_file("pids", "pids.max"), "2");
    EVENTUALLY(read_number(cgroup_file("pids", "pids.current"), "") == 0);
    write_file(cgroup_file("pids", "cgroup.procs"), "0");
    have_one_thread();
}

TEST(the_memory_cgroup_pays_for_pages_and_calls)
{
    enum {
        FILE_BYTES = 4 << 20
    };
    char name[32];
    int fd = (int)OK(open("/tmp", O_TMPFILE | O_WRONLY, 0600));

    /* The syscall thread is born elsewhere, and has to follow. */
    start();
    COMPARE(run(ON_A_THREAD), >, 0);
    snprintf(name, sizeof(name), "memory-%d", getpid());
    write_file(cgroup_file(name, "cgroup.procs"), "0");
    EQUAL(run(CALL(fallocate, fd, 0, 0, FILE_BYTES)), 0);
    COMPARE(read_number(cgroup_file(name, "memory.current"), ""), >=, FILE_BYTES);

    flexsc__core_close(&core);
    start_with(&(struct flexsc_config){.pages = 256});
    COMPARE(read_number(cgroup_file(name, "memory.current"), ""), >=, FILE_BYTES + (3 << 20));
}

static bool may_run_on(pid_t thread, int cpu)
{
    cpu_set_t cpus;

    OK(sched_getaffinity(thread, sizeof(cpus), &cpus));
    return CPU_ISSET(cpu, &cpus);
}

TEST_ONCE(syscall_threads_stay_inside_the_cpuset)
{
    struct flexsc_config on_cpu3 = {.nr_cores = 1, .cores = (unsigned[]){3}};

    write_file(cgroup_file("cpuset", "cpuset.cpus"), "0-1");
    write_file(cgroup_file("cpuset", "cgroup.procs"), "0");
    EQUAL(flexsc__open(&core, &on_cpu3), -EINVAL);

    write_file(cgroup_file("cpuset", "cpuset.cpus"), "0-3");
    start_with(&on_cpu3);
    CHECK(!may_run_on(syscall_thread(), 0));

    /* Both a thread that exists and one that is born later. */
    write_file(cgroup_file("cpuset", "cpuset.cpus"), "0-1");
    long executed = counter("executed_on_cpu3");

    CHECK(!may_run_on(syscall_thread(), 3));
    OK(setgid(1));
    CHECK(!may_run_on(syscall_thread(), 3));
    EQUAL(counter("executed_on_cpu3"), executed);
}
