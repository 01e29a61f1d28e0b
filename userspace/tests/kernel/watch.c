// SPDX-License-Identifier: MIT
/* The watch descriptor: the events that it reports, and what it keeps alive. */
#include <sys/epoll.h>
#include <sys/socket.h>

#include "../support/posted.h"

static int open_watch(void)
{
    return (int)OK(syscall(FLEXSC_NR_WAIT, (long)FLEXSC_WAIT_DESCRIPTOR, 0L, NULL));
}

/* A wake-up may also mean that the owner has work to do, such as a parked call to try again. */
static void sleep_until_complete(int epoll, uint32_t count)
{
    do {
        EQUAL(epoll_wait(epoll, &(struct epoll_event){0}, 1, -1), 1);
        EQUAL(flexsc__wait(&core, 0, NULL), 0);
    } while (flexsc__ready(&core) < count);
}

static void wake_for_each_call(uint32_t mode, bool collects_each)
{
    int epoll = (int)OK(epoll_create1(0)), watch = open_watch(), ends[6][2];
    struct epoll_event event = {.events = EPOLLIN | mode};
    struct call calls[LENGTH(ends)];
    char byte;

    /* A read parks on a socket, and holds a thread on a pipe. */
    for (size_t i = 0; i < LENGTH(ends); i++) {
        OK(i % 2 ? pipe(ends[i]) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends[i]));
        post_blocked(&calls[i], CALL(read, ends[i][0], &byte, 1));
    }
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, watch, &event));
    for (size_t i = 0; i < LENGTH(ends); i++) {
        EQUAL(write(ends[i][1], "x", 1), 1);
        sleep_until_complete(epoll, collects_each ? 1 : i + 1);
        if (collects_each)
            collect();
        else
            EVENTUALLY(epoll_wait(epoll, &event, 1, 10) == 0);
    }
    for (size_t i = 0; i < LENGTH(ends); i++)
        EQUAL(await(&calls[i]), 1);
    OK(close(watch));
}

TEST(the_watch_reports_each_completion_by_level_and_by_edge)
{
    start();
    wake_for_each_call(0, true);
    wake_for_each_call(EPOLLET, true);
    wake_for_each_call(EPOLLET, false);
}

TEST_ONCE(a_watch_keeps_nothing_of_a_registration_that_has_ended)
{
    char name[32];

    snprintf(name, sizeof(name), "watch-%d", getpid());
    write_file(cgroup_file(name, "cgroup.procs"), "0");
    /* Each of these registrations takes over 3 MB. */
    for (int i = 0; i < 16; i++) {
        start_with(&(struct flexsc_config){.pages = 256});
        EQUAL(run(CALL(getpid)), getpid());
        open_watch();
        flexsc__core_close(&core);
    }
    EVENTUALLY(read_number(cgroup_file(name, "memory.current"), "") < 12 << 20);
}
