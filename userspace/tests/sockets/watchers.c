// SPDX-License-Identifier: MIT
/* seccomp filters and tracers. Loans go on only where hiding a call from them changes nothing. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ptrace.h>

#include "../support/posted.h"
#include "raw.h"
#include "sockets.h"

static const int hidden_calls[] = {SYS_read,  SYS_readv,  SYS_recvfrom, SYS_recvmsg,
                                   SYS_write, SYS_writev, SYS_sendto,   SYS_sendmsg};
static struct pair pair;
static int chosen_call;
static char byte;

static void give_verdict(int nr, unsigned verdict, unsigned flags)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, nr, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    /* By a raw call, so that only the kernel knows. */
    EQUAL(RAW(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, (&(struct sock_fprog){4, code})), 0);
}

static bool is_lent_by_epoll(void)
{
    long before = counter("sockets_exposed");

    report_by_epoll(new_pair().ours);
    return counter("sockets_exposed") > before;
}

static void kill_for_flexsc_calls(void)
{
    give_verdict(FLEXSC_NR_REGISTER, SECCOMP_RET_KILL_PROCESS, 0);
    give_verdict(FLEXSC_NR_WAIT, SECCOMP_RET_KILL_PROCESS, 0);
    give_verdict(SYS_epoll_pwait, SECCOMP_RET_KILL_PROCESS, 0);
}

static void *serve_a_request(void *unused)
{
    pair = half_used_pair();
    expect_text(pair.peer, "parent");
    return unused;
}

/* As does the list that a service manager or a container installs, which knows only Linux's calls.
 */
TEST(a_filter_that_kills_for_flexscs_own_calls_leaves_loans_on)
{
    pthread_t thread;

    kill_for_flexsc_calls();
    serve_a_request(NULL);
    EQUAL(pthread_create(&thread, NULL, serve_a_request, NULL), 0);
    EQUAL(pthread_join(thread, NULL), 0);
}

/* The loan is an unused one, since a debug kernel can take over a tick to install a filter. */
TEST_STEADY(a_filter_that_allows_the_calls_leaves_a_loan_open)
{
    pair = new_pair();
    send_text(pair.peer, "x");
    await_events(pair.ours, POLLIN);
    write_file("/proc/testbed/traps", "1");
    long before = traps_of(SYS_recvfrom);

    report_by_epoll(pair.ours);
    give_verdict(FLEXSC_NR_WAIT, SECCOMP_RET_KILL_PROCESS, 0);
    EQUAL(recv(pair.ours, &byte, 1, 0), 1);
    EQUAL(traps_of(SYS_recvfrom), before);
}

static void judge_by_an_argument(void)
{
    install_filter(chosen_call, 12345, SECCOMP_RET_ERRNO | EDOM, 0);
    CHECK(!is_lent_by_epoll());
}

static void borrow_and_then_judge(void)
{
    CHECK(is_lent_by_epoll());
    judge_by_an_argument();
}

TEST(a_filter_that_looks_at_a_hidden_calls_arguments_stops_loans)
{
    for (size_t i = 0; i < LENGTH(hidden_calls); i++) {
        chosen_call = hidden_calls[i];
        in_child(judge_by_an_argument);
        in_child(borrow_and_then_judge);
    }
}

TEST(a_later_filter_does_not_undo_an_earlier_one)
{
    CHECK(is_lent_by_epoll());
    give_verdict(SYS_sendmsg, SECCOMP_RET_LOG, 0);
    give_verdict(SYS_reboot, SECCOMP_RET_KILL_PROCESS, 0);
    CHECK(!is_lent_by_epoll());
}

static void *borrow_and_forbid_epoll(void *unused)
{
    serve_a_request(NULL);
    give_verdict(SYS_epoll_wait, SECCOMP_RET_KILL_PROCESS, 0);
    return unused;
}

TEST(a_thread_that_may_no_longer_wait_in_epoll_exits_unharmed)
{
    pthread_t thread;

    EQUAL(pthread_create(&thread, NULL, borrow_and_forbid_epoll, NULL), 0);
    EQUAL(pthread_join(thread, NULL), 0);
}

TEST(a_filter_on_the_arguments_of_a_wait_does_not_meet_the_librarys_requests)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_epoll_wait, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 1, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    in_child(borrow_and_then_judge);
    OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){LENGTH(code), code}));
    CHECK(!is_lent_by_epoll());
}

TEST(a_reader_that_polls_under_a_filter_makes_no_call_that_it_did_not_ask_for)
{
    in_child(borrow_and_then_judge);
    pair = new_pair();
    give_verdict(SYS_getsockopt, SECCOMP_RET_KILL_PROCESS, 0);
    for (int i = 0; i < 200; i++)
        FAILS_WITH(recv(pair.ours, &byte, 1, MSG_DONTWAIT), EAGAIN);
}

static void *filter_every_thread(void *unused)
{
    give_verdict(SYS_recvfrom, SECCOMP_RET_ERRNO | EDOM, SECCOMP_FILTER_FLAG_TSYNC);
    return unused;
}

static void filter_a_loan(bool from_another_thread)
{
    pthread_t thread;

    pair = half_used_pair();
    if (from_another_thread) {
        EQUAL(pthread_create(&thread, NULL, filter_every_thread, NULL), 0);
        EQUAL(pthread_join(thread, NULL), 0);
    } else {
        install_filter(SYS_recvfrom, pair.ours, SECCOMP_RET_ERRNO | EDOM, 0);
    }
    FAILS_WITH(recv(pair.ours, &byte, 1, 0), EDOM);
    expect_text(pair.ours, "two");
    send_text(pair.ours, "child");
    expect_text(pair.peer, "parentchild");
}

static void filter_own_loan(void)
{
    filter_a_loan(false);
}

TEST(a_filter_binds_a_socket_that_was_on_loan)
{
    in_child(filter_own_loan);
    filter_a_loan(true);
}

static void stop_and_be_traced(void)
{
    CHECK(is_lent_by_epoll());
    OK(ptrace(PTRACE_TRACEME));
    raise(SIGSTOP);
    CHECK(!is_lent_by_epoll());
}

TEST(a_thread_whose_calls_are_traced_gets_no_loans)
{
    pid_t child = start_child(stop_and_be_traced);
    int status;

    while (WIFSTOPPED(status = reap_child(child)))
        OK(ptrace(PTRACE_SYSCALL, child, NULL, NULL));
    EQUAL(status, 0);
}
