// SPDX-License-Identifier: MIT
/* epoll_wait() and poll() behave alike whether they park or hold a thread. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "../support/posted.h"

static void check_parked_since(long parked)
{
    EQUAL(counter("parked") > parked, parking_is_on());
}

TEST(epoll_wait_parks_and_keeps_to_its_own_epoll)
{
    int epoll = (int)OK(epoll_create1(0)), fds[2];
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u64 = 42}, found[2];
    long parked = counter("parked");
    struct call call;

    start();
    tcp_pair(fds);
    EQUAL(run(CALL(epoll_ctl, epoll, EPOLL_CTL_ADD, fds[0], &event)), 0);
    EQUAL(run(CALL(epoll_wait, epoll, found, 2, 0)), 0);
    EQUAL(run(CALL(epoll_wait, epoll, found, 2, 1)), 0);
    EQUAL(run(CALL(epoll_wait, epoll, found, 0, -1)), -EINVAL);

    post_blocked(&call, CALL(epoll_wait, epoll, found, 2, -1));
    EQUAL(cancel(&call), -EINTR);
    /* A signal never restarts it. */
    EQUAL(call.outcome, FLEXSC_OUTCOME_CANCELLED);

    post_blocked(&call, CALL(epoll_pwait, epoll, found, 2, -1, NULL));
    check_parked_since(parked);
    OK(close(epoll));
    OK(write(fds[1], "x", 1));
    EQUAL(await(&call), 1);
    CHECK(found[0].events == EPOLLIN && found[0].data.u64 == 42);
}

TEST(poll_of_one_socket_eventfd_or_epoll_parks)
{
    int counter_fd = (int)OK(eventfd(0, 0)), epoll = (int)OK(epoll_create1(0)), fds[2];

    start();
    tcp_pair(fds);
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fds[1], &(struct epoll_event){.events = EPOLLIN}));
    const int polled_fds[] = {fds[0], counter_fd, epoll}, written[] = {fds[1], counter_fd, fds[0]};

    for (size_t way = 0; way < LENGTH(written); way++) {
        struct pollfd polled = {polled_fds[way], POLLIN, POLLPRI};
        long parked = counter("parked");
        struct call call;

        post_blocked(&call, CALL(poll, &polled, 1, -1));
        EQUAL(cancel(&call), -EINTR);
        EQUAL(call.outcome, FLEXSC_OUTCOME_CANCELLED);

        post_blocked(&call, CALL(poll, &polled, 1, -1));
        check_parked_since(parked);
        OK(write(written[way], &(uint64_t){1}, sizeof(uint64_t)));
        EQUAL(await(&call), 1);
        EQUAL(polled.revents, POLLIN);
    }
}
