// SPDX-License-Identifier: MIT
/* epoll, poll, select and accept. */
#include <linux/flexsc_sockets.h>
#include <sys/resource.h>

#include "sockets.h"

static struct pair pair;
static int epoll;

static void watch(int operation, int fd, uint32_t events)
{
    OK(epoll_ctl(epoll, operation, fd, &(struct epoll_event){events, {.fd = fd}}));
}

static void start_watching(uint32_t events)
{
    pair = exposed_pair();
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

    FAILS_WITH(epoll_ctl(epoll, EPOLL_CTL_ADD, pair.ours, &(struct epoll_event){0}), EEXIST);
    watch(EPOLL_CTL_DEL, pair.ours, 0);
    FAILS_WITH(epoll_ctl(epoll, EPOLL_CTL_MOD, pair.ours, &(struct epoll_event){0}), ENOENT);
    send_text(pair.peer, "c");
    expect_quiet();
    EQUAL(fallbacks(), 0);
}

TEST(an_edge_is_reported_once)
{
    start_watching(EPOLLIN | EPOLLOUT | EPOLLET);
    expect_event(pair.ours, EPOLLOUT);
    for (int i = 0; i < 2; i++) {
        expect_quiet();
        send_text(pair.peer, "a");
        expect_event(pair.ours, EPOLLIN | EPOLLOUT);
    }
    expect_text(pair.ours, "aa");

    size_t length = stuff(pair.ours);

    expect_quiet();
    expect_stream(pair.peer, 0, length);
    expect_event(pair.ours, EPOLLOUT);
    EQUAL(fallbacks(), 0);
}

TEST(a_one_shot_stays_disarmed_through_a_fallback)
{
    start_watching(EPOLLIN | EPOLLONESHOT);
    send_text(pair.peer, "a");
    expect_event(pair.ours, EPOLLIN);
    expect_quiet();
    reset_by(pair.peer);
    await_events(pair.ours, POLLERR);
    EQUAL(fallbacks(), 1);
    expect_quiet();
    watch(EPOLL_CTL_MOD, pair.ours, EPOLLIN | EPOLLONESHOT);
    expect_event(pair.ours, EPOLLIN | EPOLLERR | EPOLLHUP);
}

static int wakeup[2];

static void *write_later(void *fd)
{
    usleep(30000);
    send_text(*(int *)fd, "x");
    return NULL;
}

static void later(int *fd)
{
    pthread_t thread;

    EQUAL(pthread_create(&thread, NULL, write_later, fd), 0);
    EQUAL(pthread_detach(thread), 0);
}

TEST(other_descriptors_wake_each_kind_of_wait)
{
    start_watching(EPOLLIN);
    OK(pipe(wakeup));
    watch(EPOLL_CTL_ADD, wakeup[0], EPOLLIN);

    for (int i = 0; i < 2; i++) {
        int *writer = i ? &pair.peer : &wakeup[1], reader = i ? pair.ours : wakeup[0];
        struct pollfd both[] = {{wakeup[0], POLLIN, 0}, {pair.ours, POLLIN, 0}};
        fd_set set;

        later(writer);
        expect_event(reader, EPOLLIN);
        expect_event(reader, EPOLLIN);
        expect_text(reader, "x");

        later(writer);
        EQUAL(poll(both, 2, -1), 1);
        EQUAL(both[i].revents, POLLIN);
        expect_text(reader, "x");

        later(writer);
        FD_ZERO(&set);
        FD_SET(wakeup[0], &set);
        FD_SET(pair.ours, &set);
        EQUAL(select(FD_SETSIZE, &set, NULL, NULL, NULL), 1);
        CHECK(FD_ISSET(reader, &set) && !FD_ISSET(both[!i].fd, &set));
        expect_text(reader, "x");
    }
    EQUAL(fallbacks(), 0);
}

static void *await_ours(void *unused)
{
    expect_event(pair.ours, EPOLLOUT);
    return unused;
}

TEST(a_waiter_sees_what_another_thread_adds)
{
    pthread_t thread;

    epoll = (int)OK(epoll_create1(0));
    /* The first waiter is in the kernel's epoll, and the second in the library. */
    for (int i = 0; i < 2; i++) {
        pair = exposed_pair();
        EQUAL(pthread_create(&thread, NULL, await_ours, NULL), 0);
        usleep(50000);
        watch(EPOLL_CTL_ADD, pair.ours, EPOLLOUT);
        EQUAL(pthread_join(thread, NULL), 0);
        OK(close(pair.ours));
    }
    COMPARE(fallbacks(), <=, 1);
}

TEST(an_epoll_can_itself_be_polled)
{
    start_watching(EPOLLIN);
    later(&pair.peer);
    await_events(epoll, POLLIN);
    expect_event(pair.ours, EPOLLIN);
}

static int listener;

/* Each peer sends its number. */
static void connect_peers(int count)
{
    for (int i = 0; i < count; i++)
        EQUAL(write(plain_connect(listener), &i, sizeof(i)), sizeof(i));
}

static void accept_peer(int number, int flags)
{
    struct sockaddr_in address = {0}, wanted = {0};
    socklen_t length = sizeof(address);
    int fd = (int)OK(accept4(listener, (struct sockaddr *)&address, &length, flags)), got;

    OK(getpeername(fd, (struct sockaddr *)&wanted, &length));
    CHECK(length == sizeof(address) && memcmp(&address, &wanted, length) == 0);
    EQUAL(fcntl(fd, F_GETFL) & O_NONBLOCK, flags & SOCK_NONBLOCK);
    EQUAL(!fcntl(fd, F_GETFD), !(flags & SOCK_CLOEXEC));
    await_events(fd, POLLIN);
    EQUAL(read(fd, &got, sizeof(got)), sizeof(got));
    EQUAL(got, number);
}

TEST(connections_are_accepted_ahead_and_in_order)
{
    const int count = 2 * FLEXSC_ACCEPT_AHEAD;
    long before = counter("sockets_exposed");

    listener = tcp_listener();
    epoll = (int)OK(epoll_create1(0));
    watch(EPOLL_CTL_ADD, listener, EPOLLIN);
    connect_peers(count);
    accept_peer(0, 0);
    EQUAL(counter("sockets_exposed"), before + 1 + FLEXSC_ACCEPT_AHEAD);

    for (int i = 1; i < count; i++) {
        /* Half way, those that are waiting in the ring become plain. */
        if (i == count / 4)
            OK(dup(listener));
        expect_event(listener, EPOLLIN);
        accept_peer(i, (i & 1 ? SOCK_NONBLOCK : 0) | (i & 2 ? SOCK_CLOEXEC : 0));
    }
    expect_quiet();
}

TEST(a_listener_reports_that_descriptors_have_run_out)
{
    struct rlimit limit;

    listener = tcp_listener();
    connect_peers(1);
    accept_peer(0, 0);

    int peer = (int)OK(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    struct sockaddr_in address;

    OK(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){peer + 1, limit.rlim_max}));
    FAILS_WITH(connect(peer, (struct sockaddr *)&address, sizeof(address)), EINPROGRESS);
    FAILS_WITH(accept(listener, NULL, NULL), EMFILE);
    OK(setrlimit(RLIMIT_NOFILE, &limit));
    EQUAL(write(peer, &(int){7}, sizeof(int)), sizeof(int));
    accept_peer(7, 0);
}

TEST(connections_beyond_the_arena_are_plain)
{
    long slots = environment_number("FLEXSC_SOCKETS", 0), before = counter("sockets_exposed");

    listener = tcp_listener();
    connect_peers(2 * (int)slots);
    for (int i = 0; i < 2 * slots; i++)
        accept_peer(i, 0);
    /* The listener has one. */
    EQUAL(counter("sockets_exposed"), before + slots - 1);
}
