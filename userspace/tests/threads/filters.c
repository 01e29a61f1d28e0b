// SPDX-License-Identifier: MIT
/* A thread whose filter kills for every call that it would not make on NPTL. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>

#include "threads.h"

enum {
    SIGNALS = 2000
};

static atomic_int handled, filtered_tid;
static atomic_bool done;

static void allow_only(const unsigned *calls, unsigned count)
{
    struct sock_filter code[16] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};

    for (unsigned i = 0; i < count; i++)
        code[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, calls[i], count - i, 0);
    code[1 + count] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS);
    code[2 + count] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){count + 3, code}));
}

static _Noreturn void wait_for_the_end(void)
{
    done = true;
    for (;;)
        pause();
}

static void count(int sig)
{
    (void)sig;
    handled++;
}

/* It spends most of its time inside the runtime, where a signal has to be held. */
static void *take_signals(void *unused)
{
    const unsigned calls[] = {SYS_rt_sigreturn, SYS_rt_sigaction, SYS_pause};
    pid_t tid = gettid();
    struct sigaction action;

    (void)unused;
    roam();
    allow_only(calls, LENGTH(calls));
    filtered_tid = tid;
    while (handled < SIGNALS)
        sigaction(SIGUSR1, NULL, &action);
    wait_for_the_end();
}

TEST(a_filtered_thread_handles_signals_with_no_call_of_the_runtimes)
{
    handle(SIGRTMIN, count, 0);
    start_thread(take_signals, NULL);
    EVENTUALLY(filtered_tid);
    for (int sent = 1; sent <= SIGNALS; sent++) {
        OK(tgkill(getpid(), filtered_tid, SIGRTMIN));
        /* With a mask this waits at home. A trip for each signal is slow on a busy machine. */
        OK(ppoll(NULL, 0, &(struct timespec){0, 100000}, &(sigset_t){0}));
    }
    EVENTUALLY(done);
    EQUAL(handled, SIGNALS);
}

static void *spawn_twice(void *statuses)
{
    const unsigned calls[] = {SYS_vfork, SYS_rt_sigaction, SYS_exit_group, SYS_wait4, SYS_pause};

    roam();
    allow_only(calls, LENGTH(calls));
    for (int i = 0; i < 2; i++) {
        /* NOLINTBEGIN(clang-analyzer-*fork): this is what posix_spawn() does */
        pid_t child = vfork();

        if (!child)
            _exit(signal(SIGUSR1, SIG_DFL) == SIG_ERR ? 1 : 7);
        /* NOLINTEND(clang-analyzer-*fork) */
        waitpid(child, (int *)statuses + i, 0);
    }
    /* The runtime has to show this thread the program's handler again. */
    done = signal(SIGUSR1, count) == count;
    for (;;)
        pause();
}

TEST(a_filtered_thread_spawns_with_no_call_of_the_runtimes)
{
    int statuses[2];

    handle(SIGUSR1, count, 0);
    start_thread(spawn_twice, statuses);
    EVENTUALLY(done);
    CHECK(statuses[0] == 7 << 8 && statuses[1] == 7 << 8);
    OK(raise(SIGUSR1));
    EQUAL(handled, 1);
}

static void *crash(void *unused)
{
    const unsigned calls[] = {SYS_rt_sigreturn};

    roam();
    allow_only(calls, LENGTH(calls));
    __builtin_trap();
    return unused;
}

static void crash_in_a_thread(void)
{
    handle(SIGILL, count, SA_RESETHAND);
    join_thread(start_thread(crash, NULL));
}

TEST(a_filtered_thread_that_crashes_dies_of_its_own_fault)
{
    EQUAL(WTERMSIG(reap_child(start_child(crash_in_a_thread))), SIGILL);
}
