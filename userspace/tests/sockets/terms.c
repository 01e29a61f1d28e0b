// SPDX-License-Identifier: MIT
/* How a loan ends when its borrower does not end it, and what becomes of its bytes. */
#include <stdatomic.h>

#include "sockets.h"

static struct pair pair;
static char byte;

TEST(a_reader_that_spins_opens_the_window_that_its_loan_had_closed)
{
    static char message[4 * ROOM], got[ROOM];
    int listener = tcp_listener();

    set_option(listener, SOL_SOCKET, SO_RCVBUF, ROOM / 2);
    pair.peer = tcp_connect(listener);
    pair.ours = (int)OK(accept4(listener, NULL, NULL, SOCK_NONBLOCK));
    EQUAL(write(pair.peer, message, sizeof(message)), sizeof(message));
    await_events(pair.ours, POLLIN);
    usleep(50000);
    borrow(pair.ours);
    for (size_t left = sizeof(message); left;) {
        long bytes = read(pair.ours, got, sizeof(got));

        CHECK(bytes > 0 || errno == EAGAIN);
        left -= bytes > 0 ? bytes : 0;
    }
}

/* It neither sleeps nor touches the socket, so only the timer is left. */
TEST(a_loan_that_was_read_from_ends_while_its_borrower_computes)
{
    long receives = counter("ring_receives");

    while (counter("ring_receives") == receives) {
        pair = new_pair();
        send_text(pair.peer, "x");
        await_events(pair.ours, POLLIN);
        borrow(pair.ours);
        expect_text(pair.ours, "x");
        for (int looks = 0; looks < 100000 && counter("ring_receives") == receives; looks++)
            continue;
    }
}

TEST(a_loan_that_is_not_used_ends_too)
{
    pair = new_pair();
    send_text(pair.peer, "x");
    await_events(pair.ours, POLLIN);
    borrow(pair.ours);
    usleep(1000000);
    write_file("/proc/testbed/traps", "1");
    long before = traps_of(SYS_recvfrom);

    EQUAL(recv(pair.ours, &byte, 1, 0), 1);
    EQUAL(traps_of(SYS_recvfrom) - before, 1);
}

/* If this takes over a tick, as it can on the debug kernel, the timer sends the reply first. */
static void meet_an_error_with_a_reply_in_hand(int family)
{
    for (int tries = 0; tries < 20; tries++) {
        int fds[2];

        connected_pair(family, SOCK_STREAM, fds);
        pair = (struct pair){fds[0], fds[1]};
        ask_for_icmp_errors(pair.ours);
        use_half(pair);
        report_unreachable(pair.peer);
        if (!unread_bytes(pair.peer))
            return;
    }
    FAIL("the reply never stayed on loan until the error came");
}

TEST_STEADY(a_reply_outlives_an_error_that_the_connection_survives)
{
    for (int family = 0; family < 2; family++) {
        meet_an_error_with_a_reply_in_hand(family ? AF_INET6 : AF_INET);
        FAILS_WITH(write(pair.ours, "lost", 4), EHOSTUNREACH);
        send_text(pair.ours, "child");
        expect_text(pair.peer, "parentchild");
        expect_text(pair.ours, "two");
    }
}

static atomic_int asked;

static void *settle_when_asked(void *unused)
{
    for (;; asked = false) {
        while (!asked)
            sched_yield();
        set_option(pair.ours, SOL_TCP, TCP_NODELAY, 1);
    }
    return unused;
}

TEST(a_poll_waits_for_a_loan_that_another_thread_is_settling)
{
    uint64_t random = 1;
    pthread_t settler;

    pair = new_pair();
    set_option(pair.peer, SOL_TCP, TCP_NODELAY, 1);
    EQUAL(pthread_create(&settler, NULL, settle_when_asked, NULL), 0);
    for (long rounds = environment_number("ROUNDS", 2000) / 2; rounds; rounds--) {
        send_text(pair.peer, "x");
        await_events(pair.ours, POLLIN);
        report_by_epoll(pair.ours);
        expect_text(pair.ours, "x");
        asked = true;
        for (volatile uint32_t delay = below(&random, 1000); delay; delay--)
            continue;
        EQUAL(events_of(pair.ours) & POLLIN, 0);
        while (asked)
            sched_yield();
    }
}
