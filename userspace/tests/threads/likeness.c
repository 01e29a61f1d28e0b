// SPDX-License-Identifier: MIT
/* A thread runs on a carrier only while the two are alike, however either of them has changed. */
#include <asm/hwcap2.h>
#include <dirent.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/rseq.h>

#include "raw.h"
#include "threads.h"

enum {
    NOBODY = 65534,
    LAST_CALL_OF_LINUX = 511
};

static atomic_long finished, answers;

static void *keep_calling(void *unused)
{
    while (!finished)
        COMPARE(getpgrp(), >=, 0);
    return unused;
}

/* Another thread keeps the carriers open, so they are not simply replaced. */
static void beside_a_busy_thread(void *(*body)(void *), long count)
{
    pthread_t busy = start_thread(keep_calling, NULL);

    for (long way = 0; way < count; way++)
        join_thread(start_thread(body, (void *)way));
    finished = true;
    join_thread(busy);
}

static long filter_by_raw_call(unsigned jump, unsigned nr, unsigned verdict, unsigned flags)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | jump | BPF_K, nr, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    return RAW(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, (&(struct sock_fprog){4, code}));
}

static long give_up_a_right(long way)
{
    const struct landlock_ruleset_attr rules = {.handled_access_fs = LANDLOCK_ACCESS_FS_READ_FILE};

    if (way == 0)
        return RAW(SYS_setresuid, NOBODY, NOBODY, NOBODY);
    if (way == 1)
        return RAW(SYS_setfsuid, NOBODY);
    if (way == 2)
        return RAW(SYS_landlock_restrict_self,
                   RAW(SYS_landlock_create_ruleset, &rules, sizeof(rules), 0), 0);
    if (way == 3)
        return RAW(SYS_unshare, CLONE_FS) ?: RAW(SYS_chroot, "/proc");
    return filter_by_raw_call(BPF_JGT, LAST_CALL_OF_LINUX, SECCOMP_RET_KILL_PROCESS, 0)
               ?: filter_by_raw_call(BPF_JEQ, SYS_openat, SECCOMP_RET_ERRNO | EACCES, 0);
}

static void *give_up_and_try(void *way)
{
    OK(close((int)OK(open("/etc/shadow", O_RDONLY))));
    EQUAL(give_up_a_right((long)way), 0);
    /* That is long enough to ask for a carrier several times. */
    for (int i = 0; i < 2500; i++)
        EQUAL(open("/etc/shadow", O_RDONLY), -1);
    return NULL;
}

TEST(a_right_that_a_raw_call_gave_up_stays_lost)
{
    beside_a_busy_thread(give_up_and_try, 5);
}

/* The first process of a namespace has no parent, whose inspection could show Landlock. */
TEST_USER(a_right_that_a_raw_call_gave_up_stays_lost_in_an_orphan)
{
    OK(unshare(CLONE_NEWPID | CLONE_NEWNS));
    OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    pid_t child = (pid_t)OK(fork());

    if (!child) {
        OK(mount("proc", "/proc", "proc", 0, NULL));
        beside_a_busy_thread(give_up_and_try, 3);
        _exit(0);
    }
    EQUAL(reap_child(child), 0);
}

static void *write_for_ever(void *unused)
{
    static char large[1 << 20];
    int ends[2];

    OK(pipe(ends));
    while (OK(write(ends[1], large, sizeof(large))))
        continue;
    return unused;
}

static void *filter_every_thread(void *unused)
{
    roam();
    EQUAL(filter_by_raw_call(BPF_JGT, LAST_CALL_OF_LINUX, SECCOMP_RET_KILL_PROCESS,
                             SECCOMP_FILTER_FLAG_TSYNC),
          0);
    usleep(100000);
    return unused;
}

TEST(a_raw_filter_for_every_thread_meets_no_carrier)
{
    start_blocked(write_for_ever, NULL);
    beside_a_busy_thread(filter_every_thread, 1);
    check_stays_home();
}

static int shared_file;

static void *write_to_a_file_of_its_own(void *unused)
{
    roam();
    OK(close_range(shared_file, shared_file, CLOSE_RANGE_UNSHARE));
    EQUAL(memfd_create("own", 0), shared_file);
    for (int i = 0; i < 100; i++)
        EQUAL(write(shared_file, "x", 1), 1);
    EQUAL(lseek(shared_file, 0, SEEK_CUR), 100);
    return unused;
}

TEST(a_thread_with_its_own_descriptors_uses_them)
{
    shared_file = (int)OK(memfd_create("shared", 0));
    beside_a_busy_thread(write_to_a_file_of_its_own, 1);
    EQUAL(lseek(shared_file, 0, SEEK_CUR), 0);
}

static char threaded_group[64];

static void *join_the_group(void *unused)
{
    roam();
    write_file(cgroup_file(threaded_group, "cgroup.threads"), "0");
    CHECK(strstr(read_file("/proc/thread-self/cgroup"), threaded_group));
    check_stays_home();
    return unused;
}

TEST(a_thread_that_joins_a_cgroup_moves_itself)
{
    char top[32];

    snprintf(top, sizeof(top), "threads-%d", getpid());
    snprintf(threaded_group, sizeof(threaded_group), "%s/group", top);
    write_file(cgroup_file(top, "cgroup.procs"), "0");
    write_file(cgroup_file(threaded_group, "cgroup.type"), "threaded");
    run_threads(join_the_group, 1);
}

static atomic_int victim;

static void renice_the_victim(void)
{
    OK(setpriority(PRIO_PROCESS, victim, 5));
}

static void *be_changed_from_outside(void *unused)
{
    int ends[2];

    OK(pipe(ends));
    victim = gettid();
    if (!OK(fork())) {
        usleep(100000);
        renice_the_victim();
        _exit(write(ends[1], "x", 1) != 1);
    }
    /* None of these calls takes it home, where the change would be seen on its way back. */
    EQUAL(read(ends[0], &(char){0}, 1), 1);
    for (int i = 0; i < 100; i++)
        usleep(2000);
    check_stays_home();
    return unused;
}

TEST(a_change_from_another_process_sends_the_thread_home)
{
    run_threads(be_changed_from_outside, 1);
}

/* Linux gives a clone of this thread another priority, so no carrier can ever be like it. */
TEST(the_only_thread_stays_at_home_if_even_its_clones_differ)
{
    beside_a_busy_thread(NULL, 0);
    roam();
    OK(setpriority(PRIO_PROCESS, 0, -5));
    OK(sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){0}));
    check_stays_home();
}

static void answer(int sig)
{
    (void)sig;
    answers++;
}

static long ask_task(pid_t tid, bool with_value)
{
    siginfo_t info = {.si_signo = SIGRTMIN, .si_code = SI_QUEUE};

    return with_value ? syscall(SYS_rt_tgsigqueueinfo, getpid(), tid, SIGRTMIN, &info)
                      : tgkill(getpid(), tid, SIGRTMIN);
}

static void *signal_every_task(void *with_value)
{
    DIR *tasks = opendir("/proc/self/task");
    long asked = 0;

    /* This one needs a syscall thread. */
    COMPARE(syscall(SYS_times, NULL), >, 0);
    CHECK(tasks);
    answers = 0;
    for (const struct dirent *task; (task = readdir(tasks));)
        asked += !ask_task((pid_t)strtol(task->d_name, NULL, 10), with_value);
    closedir(tasks);
    COMPARE(asked, >, 3);
    EVENTUALLY(answers == asked);
    return NULL;
}

TEST(each_task_in_proc_answers_a_signal)
{
    handle(SIGRTMIN, answer, SA_RESTART);
    beside_a_busy_thread(signal_every_task, 1);
}

TEST_USER(each_task_in_proc_answers_a_signal_that_has_a_value)
{
    handle(SIGRTMIN, answer, SA_RESTART);
    beside_a_busy_thread(signal_every_task, 2);
}

static void *keep_a_gs_base(void *number)
{
    uintptr_t base = (uintptr_t)number << 12, found = base;

    roam();
    if (getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE) {
        __asm__ volatile("wrgsbase %0" : : "r"(base));
        for (int i = 0; i < 20; i++)
            COMPARE(getppid(), >, 0);
        __asm__ volatile("rdgsbase %0" : "=r"(found));
    }
    EQUAL(found, base);
    return NULL;
}

static void keep_gs_bases(void)
{
    run_threads(keep_a_gs_base, 4);
}

TEST(a_base_that_a_thread_gives_gs_stays_its_own)
{
    with_statistics(keep_gs_bases);
    /* The first thread's base is zero. */
    EQUAL(statistic("threads_staying"), getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE ? 3 : 0);
}

static atomic_long trips;

static void *go_to_and_fro(void *unused)
{
    for (; !finished; trips++) {
        OK(munlockall());
        COMPARE(getppid(), >, 0);
    }
    return unused;
}

static void change_directories(void)
{
    pthread_t traveller = start_thread(go_to_and_fro, NULL);

    for (int i = 0; i < 40; i++) {
        long before = trips;

        OK(chdir(i % 2 ? "/" : "/proc"));
        EVENTUALLY(trips > before);
    }
    finished = true;
    join_thread(traveller);
}

TEST_USER(a_change_to_what_all_threads_share_keeps_none_at_home)
{
    with_statistics(change_directories);
    EQUAL(statistic("threads_staying"), 0);
}

TEST_USER(a_descriptor_put_at_a_free_number_survives_the_trips_of_other_threads)
{
    int file = (int)OK(memfd_create("own", 0));
    pthread_t travellers[3];

    OK(lseek(file, 7, SEEK_SET));
    for (size_t i = 0; i < LENGTH(travellers); i++)
        travellers[i] = start_thread(go_to_and_fro, NULL);
    while (trips < 300) {
        EQUAL(dup2(file, file + 1), file + 1);
        EQUAL(RAW(SYS_lseek, file + 1, 0, SEEK_CUR), 7);
        OK(close_range(file + 1, file + 1, 0));
    }
    finished = true;
    for (size_t i = 0; i < LENGTH(travellers); i++)
        join_thread(travellers[i]);
}

static void *check_the_process(void *unused)
{
    const char *mode = getenv("FLEXSC_TLS");
    const struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);

    roam();
    EQUAL(__rseq_size != 0, (int)area->cpu_id >= 0);
    EQUAL((uintptr_t)&mode >> 32 == 0, mode && strcmp(mode, "ldt") == 0);
    return unused;
}

TEST(stacks_are_where_linux_puts_them_and_libc_tells_the_truth_about_rseq)
{
    run_threads(check_the_process, 1);
}
