// SPDX-License-Identifier: MIT
/* Every check binds a posted call, also when it changes after syscall threads exist. */
#include <linux/capability.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include "../support/posted.h"

enum {
    NOBODY = 65534
};

/* Leaves threads with the old identity: some idle, and one that is still in a call. */
static void start_with_old_threads(void)
{
    static struct call blocked, finished[3];
    static char byte;
    int fds[2];

    start();
    OK(pipe(fds));
    for (size_t i = 0; i < LENGTH(finished); i++)
        post_blocked(&finished[i], CALL(read, fds[0], &byte, 1));
    post_blocked(&blocked, CALL(read, fds[0], &byte, 1));
    for (size_t i = 0; i < LENGTH(finished); i++)
        EQUAL(cancel(&finished[i]), -EINTR);
}

TEST(setuid_binds_the_next_call)
{
    start_with_old_threads();
    COMPARE(run(CALL(open, "/root", O_RDONLY)), >=, 0);
    OK(setresuid(0, NOBODY, 0));
    EQUAL(run(CALL(open, "/root", O_RDONLY)), -EACCES);
    EQUAL(run(CALL(geteuid)), NOBODY);

    OK(setresuid(0, 0, 0));
    COMPARE(run(CALL(open, "/root", O_RDONLY)), >=, 0);
}

static long owner_of(int fd)
{
    struct stat status;

    OK(fstat(fd, &status));
    close(fd);
    return status.st_uid;
}

TEST(no_call_outruns_a_change_of_credentials)
{
    static struct call calls[100];

    start_with_old_threads();
    for (uid_t uid = 1; uid <= 10; uid++) {
        OK(syscall(SYS_setresuid, 0L, 0L, 0L));
        OK(syscall(SYS_setresuid, 0L, (long)uid, 0L));
        for (size_t i = 0; i < LENGTH(calls); i++)
            post(&calls[i], i % 2 ? CALL(geteuid) : CALL(memfd_create, "owned"));
        for (size_t i = 0; i < LENGTH(calls); i++)
            EQUAL(i % 2 ? await(&calls[i]) : owner_of((int)await(&calls[i])), uid);
    }
}

TEST(dropped_capabilities_stay_dropped)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {0};
    int fd = (int)OK(open("/tmp", O_TMPFILE | O_WRONLY, 0600));

    start_with_old_threads();
    EQUAL(run(CALL(fchown, fd, 1, 1)), 0);
    OK(syscall(SYS_capset, &header, none));
    EQUAL(run(CALL(fchown, fd, 2, 2)), -EPERM);
}

TEST(landlock_binds_the_next_call)
{
    struct landlock_ruleset_attr rules = {.handled_access_fs = LANDLOCK_ACCESS_FS_READ_FILE};

    start_with_old_threads();
    COMPARE(run(CALL(open, "/etc/passwd", O_RDONLY)), >=, 0);
    long ruleset = OK(syscall(SYS_landlock_create_ruleset, &rules, sizeof(rules), 0L));

    OK(syscall(SYS_landlock_restrict_self, ruleset, 0L));
    EQUAL(run(CALL(open, "/etc/passwd", O_RDONLY)), -EACCES);
}

TEST(seccomp_sees_the_number_and_the_arguments)
{
    int fds[2];

    start_with_old_threads();
    tcp_pair(fds);
    install_filter(SYS_dup, fds[0], SECCOMP_RET_ERRNO | EXDEV, 0);
    EQUAL(run(CALL(dup, fds[0])), -EXDEV);
    COMPARE(run(CALL(dup, fds[1])), >=, 0);

    /* A second filter, and a call that would park. */
    install_filter(SYS_sendto, fds[0], SECCOMP_RET_ERRNO | EDOM, 0);
    EQUAL(run(CALL(sendto, fds[0], "x", 1)), -EDOM);
    EQUAL(run(CALL(sendto, fds[1], "x", 1)), 1);
    FAILS_WITH(recv(fds[1], &(char){0}, 1, MSG_DONTWAIT), EAGAIN);
}

static void *filter_every_thread(void *unused)
{
    install_filter(SYS_dup, 0, SECCOMP_RET_ERRNO | EXDEV, SECCOMP_FILTER_FLAG_TSYNC);
    return unused;
}

TEST(seccomp_from_another_thread_binds_too)
{
    pthread_t thread;

    start_with_old_threads();
    EQUAL(pthread_create(&thread, NULL, filter_every_thread, NULL), 0);
    pthread_join(thread, NULL);
    EQUAL(run(CALL(dup, 0)), -EXDEV);
}

TEST(other_seccomp_verdicts_send_the_call_back)
{
    const unsigned verdicts[] = {SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_KILL_THREAD,
                                 SECCOMP_RET_TRAP,         SECCOMP_RET_USER_NOTIF,
                                 SECCOMP_RET_TRACE,        SECCOMP_RET_LOG};

    start_with_old_threads();
    for (unsigned i = 0; i < LENGTH(verdicts); i++) {
        install_filter(SYS_read, 900 + i, verdicts[i], 0);
        CHECK(refused(CALL(read, 900 + i)));
    }
    install_filter(SYS_dup, 0, SECCOMP_RET_ERRNO | EXDEV, SECCOMP_FILTER_FLAG_LOG);
    CHECK(refused(CALL(dup, 0)));
    EQUAL(run(CALL(read, 999)), -EBADF);
}

static volatile sig_atomic_t traps;

static void on_sigsys(int number, siginfo_t *info, void *context)
{
    traps += number == SIGSYS && info->si_syscall == SYS_dup;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = 1234;
}

static long dup_on_the_loop(void)
{
    struct flexsc_event event = {0};

    EQUAL(flexsc_syscall(&event, SYS_dup, 0, 0, 0, 0, 0, 0), 0);
    EQUAL(flexsc_main_loop(), 0);
    return event.ret;
}

TEST(a_seccomp_trap_reaches_the_owners_handler)
{
    EQUAL(flexsc_init(), 0);
    COMPARE(dup_on_the_loop(), >, 0);
    OK(sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = on_sigsys, .sa_flags = SA_SIGINFO},
                 NULL));
    install_filter(SYS_dup, 0, SECCOMP_RET_TRAP, 0);
    for (int round = 1; round <= 3; round++) {
        EQUAL(dup_on_the_loop(), 1234);
        EQUAL(traps, round);
    }
}

static void be_killed_by_seccomp(void)
{
    EQUAL(flexsc_init(), 0);
    COMPARE(dup_on_the_loop(), >, 0);
    install_filter(SYS_dup, 0, SECCOMP_RET_KILL_PROCESS, 0);
    dup_on_the_loop();
}

TEST(a_seccomp_kill_kills)
{
    EQUAL(WTERMSIG(reap_child(start_child(be_killed_by_seccomp))), SIGSYS);
}

TEST(unshare_binds_the_next_call)
{
    struct utsname names;
    char directory[16];

    start_with_old_threads();
    OK(unshare(CLONE_FILES));
    EQUAL(run(CALL(fcntl, OK(dup(0)), F_GETFD)), 0);

    OK(unshare(CLONE_FS));
    OK(chroot("/etc"));
    OK(chdir("/"));
    EQUAL(run(CALL(access, "/passwd", F_OK)), 0);
    EQUAL(run(CALL(getcwd, directory, sizeof(directory))), sizeof("/"));

    OK(unshare(CLONE_NEWUTS));
    OK(sethostname("private", strlen("private")));
    EQUAL(run(CALL(uname, &names)), 0);
    CHECK(strcmp(names.nodename, "private") == 0);
}

TEST(the_descriptor_limit_binds_open_and_accept)
{
    int listener = tcp_listener();

    start_with_old_threads();
    tcp_connect(listener);
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 100}));
    EQUAL(run(CALL(open, "/dev/null", O_RDONLY)), -EMFILE);
    EQUAL(run(CALL(accept, listener)), -EMFILE);

    /* The connection is not lost. */
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 100}));
    COMPARE(run(CALL(accept, listener)), >=, 0);
}

TEST(syscall_threads_take_the_owners_priority)
{
    start_with_old_threads();
    OK(setpriority(PRIO_PROCESS, gettid(), 7));
    EQUAL(getpriority(PRIO_PROCESS, syscall_thread()), 7);
}

TEST_PKEYS(protection_keys_bind_the_next_batch)
{
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int key = (int)OK(pkey_alloc(0, 0));

    OK(pkey_mprotect(page, 4096, PROT_READ | PROT_WRITE, key));
    start_with_old_threads();
    for (int writable = 1, round = 0; round < 3; round++, writable = !writable) {
        OK(pkey_set(key, writable ? 0 : PKEY_DISABLE_WRITE));
        /* By the owner, and on a thread. */
        EQUAL(run(CALL(uname, page)), writable ? 0 : -EFAULT);
        EQUAL(run(CALL(sysinfo, page)), writable ? 0 : -EFAULT);
    }
}
