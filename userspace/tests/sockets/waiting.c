// SPDX-License-Identifier: MIT
/* Loans change nothing of what epoll reports, or of who a listener's clients belong to. */
#include "sockets.h"

static struct pair pair;
static int epoll;

static void watch(int operation, int fd, uint32_t events)
{
    OK(epoll_ctl(epoll, operation, fd, &(struct epoll_event){events, {.fd = fd}}));
}

static void start_watching(uint32_t events)
{
    pair = new_pair();
    epoll = (int)OK(epoll_create1(0));
    watch(EPOLL_CTL_ADD, pair.ours, events);
}

static void expect_event(int fd, uint32_t events)
{
    struct epoll_event got[4];

    EQUAL(epoll_wait(epoll, got, LENGTH(got), -1), 1);
    EQUAL(got->data.fd, fd);
    EQUAL(got->events, events);
}

static void expect_quiet(void)
{
    EQUAL(epoll_wait(epoll, &(struct epoll_event){0}, 1, 30), 0);
}

TEST(a_level_is_reported_until_it_is_gone)
{
    start_watching(EPOLLIN);
    expect_quiet();
    send_text(pair.peer, "ab");
    expect_event(pair.ours, EPOLLIN);
    expect_text(pair.ours, "a");
    expect_event(pair.ours, EPOLLIN);
    expect_text(pair.ours, "b");
    expect_quiet();
}

TEST(each_arrival_is_an_edge_however_much_is_unread)
{
    static char piece[ROOM / 2];

    start_watching(EPOLLIN | EPOLLET);
    for (long pieces = 1; pieces <= 8; pieces++) {
        int unread;

        expect_quiet();
        EQUAL(write(pair.peer, piece, sizeof(piece)), sizeof(piece));
        expect_event(pair.ours, EPOLLIN);
        OK(ioctl(pair.ours, FIONREAD, &unread));
        EQUAL(unread, pieces * sizeof(piece));
    }
}

TEST(a_one_shot_can_be_armed_again_after_its_epoll_gets_another_name)
{
    start_watching(EPOLLIN | EPOLLONESHOT);
    send_text(pair.peer, "a");
    expect_event(pair.ours, EPOLLIN);
    expect_quiet();
    epoll = (int)OK(dup(epoll));
    watch(EPOLL_CTL_MOD, pair.ours, EPOLLIN | EPOLLONESHOT);
    expect_event(pair.ours, EPOLLIN);
}

TEST(an_epoll_can_itself_be_polled)
{
    start_watching(EPOLLIN);
    send_text(pair.peer, "a");
    await_events(epoll, POLLIN);
    expect_event(pair.ours, EPOLLIN);
    expect_text(pair.ours, "a");
    EQUAL(poll(&(struct pollfd){epoll, POLLIN, 0}, 1, 0), 0);
}

static void *read_the_second(void *unused)
{
    expect_event(pair.ours, EPOLLIN);
    expect_text(pair.ours, "b");
    return unused;
}

TEST(a_loan_passes_from_thread_to_thread)
{
    pthread_t thread;

    start_watching(EPOLLIN);
    send_text(pair.peer, "abc");
    expect_event(pair.ours, EPOLLIN);
    expect_text(pair.ours, "a");
    EQUAL(pthread_create(&thread, NULL, read_the_second, NULL), 0);
    EQUAL(pthread_join(thread, NULL), 0);
    expect_text(pair.ours, "c");
}

static int listener;

static void accept_the_rest(void)
{
    for (int i = 0; i < 4; i++)
        expect_text((int)OK(accept(listener, NULL, NULL)), "x");
}

TEST(queued_clients_stay_with_the_listener)
{
    start_watching(0);
    listener = tcp_listener();
    watch(EPOLL_CTL_ADD, listener, EPOLLIN);
    for (int i = 0; i < 6; i++)
        send_text(tcp_connect(listener), "x");
    expect_event(listener, EPOLLIN);
    borrow((int)OK(accept(listener, NULL, NULL)));
    in_child(accept_the_rest);
    expect_event(listener, EPOLLIN);
}

TEST(sockets_beyond_the_limit_are_plain)
{
    long limit = environment_number("FLEXSC_SOCKETS", 0), count = 2 * limit;
    struct epoll_event events[count];

    epoll = (int)OK(epoll_create1(0));
    for (long i = 0; i < count; i++) {
        pair = new_pair();
        send_text(pair.peer, "x");
        await_events(pair.ours, POLLIN);
        watch(EPOLL_CTL_ADD, pair.ours, EPOLLIN);
    }
    long before = counter("sockets_exposed");

    EQUAL(epoll_wait(epoll, events, (int)count, 0), count);
    EQUAL(counter("sockets_exposed"), before + limit);
    for (long i = 0; i < count; i++)
        expect_text(events[i].data.fd, "x");
    expect_quiet();
}
