// SPDX-License-Identifier: MIT
/* Timeouts, and cancelling by descriptor. */
#include <flexsc.h>
#include <poll.h>

#include "../support/test.h"

enum {
    MS = 1000000
};

TEST(a_timeout_ends_only_its_own_call)
{
    struct flexsc_event event = {0};
    int fds[2];
    char byte;

    tcp_pair(fds);
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_cancel_after(&event, MS), -ENOENT);
    EQUAL(flexsc_read(&event, fds[0], &byte, 1), 0);
    EQUAL(flexsc_cancel_after(&event, UINT64_MAX), 0);
    EQUAL(flexsc_cancel_after(&event, MS), 0);
    EQUAL(flexsc_main_loop(), 0);
    CHECK(event.ret == -ETIMEDOUT && event.cancelled);

    /* If its timer outlived the call, the loop would never end. */
    OK(write(fds[1], "x", 1));
    EQUAL(flexsc_read(&event, fds[0], &byte, 1), 0);
    EQUAL(flexsc_cancel_after(&event, UINT64_MAX), 0);
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(event.ret, 1);

    EQUAL(flexsc_read(&event, fds[0], &byte, 1), 0);
    EQUAL(flexsc_cancel_after(&event, 0), 0);
    EQUAL(flexsc_cancel(&event), 0);
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(event.ret, -EINTR);

    EQUAL(flexsc_read(&event, fds[0], &byte, 1), 0);
    EQUAL(flexsc_cancel_after(&event, UINT64_MAX), 0);
    EQUAL(flexsc_fini(), 0);
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_close(&event, fds[0]), 0);
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(event.ret, 0);
}

TEST(cancelling_by_descriptor_finds_every_call_on_it_and_no_other)
{
    struct flexsc_event on_it[3] = {0}, other = {0};
    int fds[2], others[2];
    char byte;

    tcp_pair(fds);
    tcp_pair(others);
    struct pollfd polled = {.fd = fds[0], .events = POLLIN};
    struct flexsc_step steps[] = {
        {.nr = SYS_read, .args = {others[0], (long)&byte, 1}},
        {.nr = SYS_write, .args = {fds[0], (long)&byte, 1}},
    };

    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_read(&on_it[0], fds[0], &byte, 1), 0);
    EQUAL(flexsc_syscall(&on_it[1], SYS_poll, (long)&polled, 1, -1, 0, 0, 0), 0);
    EQUAL(flexsc_chain(&on_it[2], steps, LENGTH(steps)), 0);
    /* Its length is the number of the descriptor. */
    EQUAL(flexsc_recv(&other, others[1], (char[64]){0}, fds[0], 0), 0);
    EQUAL(flexsc_flush(), 0);

    EQUAL(flexsc_cancel_fd(-1), -EBADF);
    EQUAL(flexsc_cancel_fd(fds[0]), LENGTH(on_it));
    OK(write(others[0], "x", 1));
    EQUAL(flexsc_main_loop(), 0);
    CHECK(on_it[0].cancelled && on_it[1].cancelled && on_it[2].cancelled);
    EQUAL(other.ret, 1);
    EQUAL(flexsc_cancel_fd(fds[0]), 0);
}
