// SPDX-License-Identifier: MIT
/* libflexsc in a thread that sleeps in epoll. */
#include <flexsc.h>
#include <poll.h>
#include <sys/epoll.h>

#include "../support/test.h"

static int epoll, turns;

static void embed(void)
{
    EQUAL(flexsc_fd(), -ENXIO);
    EQUAL(flexsc_init(), 0);
    epoll = (int)OK(epoll_create1(0));
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, flexsc_fd(), &(struct epoll_event){.events = EPOLLIN}));
}

static void run_until_done(void)
{
    do {
        turns++;
        EQUAL(flexsc_submit(), 0);
        OK(epoll_wait(epoll, &(struct epoll_event){0}, 1, flexsc_timeout_ms()));
    } while (OK(flexsc_reap()));
}

static int sockets[2], pipes[2];

static void write_later(void)
{
    usleep(50000);
    EQUAL(write(sockets[1], "s", 1), 1);
    usleep(50000);
    EQUAL(write(pipes[1], "p", 1), 1);
}

TEST(the_descriptor_wakes_for_each_kind_of_call_and_only_then)
{
    struct flexsc_event parked = {0}, blocked = {0}, at_once = {0};
    char bytes[3] = "";

    tcp_pair(sockets);
    OK(pipe(pipes));
    embed();
    pid_t writer = start_child(write_later);

    EQUAL(flexsc_recv(&parked, sockets[0], &bytes[0], 1, 0), 0);
    EQUAL(flexsc_read(&blocked, pipes[0], &bytes[1], 1), 0);
    EQUAL(flexsc_syscall(&at_once, SYS_getpid, 0, 0, 0, 0, 0, 0), 0);
    run_until_done();
    EQUAL(strcmp(bytes, "sp"), 0);
    EQUAL(at_once.ret, getpid());
    COMPARE(turns, <=, 8);
    EQUAL(poll(&(struct pollfd){flexsc_fd(), POLLIN, 0}, 1, 0), 0);
    EQUAL(reap_child(writer), 0);
}

static struct flexsc_event waiting;

static void cancel_it(struct flexsc_timer *timer)
{
    (void)timer;
    EQUAL(flexsc_reap(), -EDEADLK);
    EQUAL(flexsc_cancel(&waiting), 0);
}

TEST(a_timer_bounds_the_other_loops_sleep)
{
    struct flexsc_timer timer = {.handler = cancel_it};
    char byte;

    tcp_pair(sockets);
    embed();
    EQUAL(flexsc_timeout_ms(), -1);
    long waited = counter("parked") + counter("handoffs");

    EQUAL(flexsc_recv(&waiting, sockets[0], &byte, 1, 0), 0);
    /* Another core may take longer than the timer to begin the call, which would then never run. */
    EVENTUALLY(flexsc_submit() || counter("parked") + counter("handoffs") > waited);
    EQUAL(flexsc_timer_start(&timer, 30000000), 0);
    run_until_done();
    CHECK(waiting.cancelled);

    int fd = flexsc_fd(), copy = (int)OK(dup(fd));
    struct pollfd ended = {copy, POLLIN, 0};

    EQUAL(flexsc_fini(), 0);
    FAILS_WITH(fcntl(fd, F_GETFD), EBADF);
    /* The user engine's is an epoll, which never hangs up. */
    if (on_user_engine())
        return;
    EQUAL(poll(&ended, 1, 0), 1);
    EQUAL(ended.revents, POLLHUP);
}
