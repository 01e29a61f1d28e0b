// SPDX-License-Identifier: MIT
/* flexsc_chain(), whether the kernel or the library links the steps. */
#include <flexsc.h>

#include "../support/test.h"

#define STEP(name, flags_, ...)                                    \
    {                                                              \
        .nr = SYS_##name, .flags = flags_, .args = { __VA_ARGS__ } \
    }

static int handled;

static void count(struct flexsc_event *done)
{
    (void)done;
    handled++;
}

static struct flexsc_event event = {.handler = count};

static long run_steps(struct flexsc_step *steps, unsigned length)
{
    handled = 0;
    EQUAL(flexsc_chain(&event, steps, length), 0);
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(handled, 1);
    return event.ret;
}

TEST(a_chain_goes_on_after_a_step_that_has_to_trap)
{
    char text[16] = "";
    int fds[2];

    write_file("/tmp/chained", "chained");
    OK(pipe(fds));
    struct flexsc_step steps[] = {
        STEP(open, FLEXSC_STEP_FORWARD, (long)"/tmp/chained", O_RDONLY),
        STEP(gettid, 0, 0),
        STEP(read, FLEXSC_STEP_TAKE(0) | FLEXSC_STEP_FORWARD, -1, (long)text, sizeof(text)),
        STEP(gettid, 0, 0),
        STEP(write, FLEXSC_STEP_TAKE(2), fds[1], (long)text),
    };
    long chains = counter("chains");

    EQUAL(flexsc_init(), 0);
    EQUAL(run_steps(steps, LENGTH(steps)), strlen("chained"));
    EQUAL(steps[1].ret, gettid());
    EQUAL(read(fds[0], text + 8, 8), strlen("chained"));
    CHECK(strcmp(text + 8, "chained") == 0);
    /* The published design has none. */
    EQUAL(counter("chains") > chains, environment_number("FLEXSC_PARK", 1));
}

TEST(a_failed_or_short_step_ends_the_chain)
{
    char text[16];

    write_file("/tmp/chained", "short");
    int fd = (int)OK(open("/tmp/chained", O_RDONLY));
    struct flexsc_step steps[] = {
        STEP(getpid, 0, 0),
        STEP(pread64, 0, fd, (long)text, sizeof(text)),
        STEP(close, 0, fd),
    };

    EQUAL(flexsc_init(), 0);
    EQUAL(run_steps(steps, LENGTH(steps)), strlen("short"));
    CHECK(steps[0].ret == getpid() && steps[2].ret == -ECANCELED && event.executed);
    steps[1].args[0] = -1;
    EQUAL(run_steps(steps, LENGTH(steps)), -EBADF);
    EQUAL(steps[2].ret, -ECANCELED);
    OK(close(fd));
}

TEST(chains_that_outnumber_the_entries_all_finish)
{
    static struct flexsc_step steps[100][FLEXSC_MAX_STEPS - 1];
    static struct flexsc_event events[LENGTH(steps)];

    EQUAL(flexsc_init_with(&(struct flexsc_config){.pages = 1}), 0);
    for (size_t i = 0; i < LENGTH(steps); i++) {
        steps[i][0] = (struct flexsc_step)STEP(getpid, FLEXSC_STEP_FORWARD, 0);
        for (size_t j = 1; j < LENGTH(steps[i]); j++)
            steps[i][j] = (struct flexsc_step)STEP(getpgid, FLEXSC_STEP_TAKE(0), -5);
        events[i].handler = count;
        EQUAL(flexsc_chain(&events[i], steps[i], LENGTH(steps[i])), 0);
    }
    EQUAL(flexsc_cancel(&events[99]), 0);
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(handled, LENGTH(steps));
    for (size_t i = 0; i < 99; i++)
        EQUAL(events[i].ret, getpgrp());
    CHECK(events[99].cancelled && !events[99].executed && steps[99][1].ret == -ECANCELED);
}

TEST(a_chain_can_be_cancelled_half_way)
{
    long waiting = counter("parked") + counter("handoffs");
    int fds[2];
    char byte = 0;

    tcp_pair(fds);
    struct flexsc_step steps[] = {
        STEP(read, 0, fds[0], (long)&byte, 1),
        STEP(read, 0, fds[0], (long)&byte, 1),
        STEP(close, 0, fds[0]),
    };
    struct flexsc_event poke = {0};

    OK(write(fds[1], "x", 1));
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_chain(&event, steps, LENGTH(steps)), 0);
    while (byte != 'x' || counter("parked") + counter("handoffs") == waiting) {
        if (!flexsc_pending(&poke))
            EQUAL(flexsc_syscall(&poke, SYS_getpid, 0, 0, 0, 0, 0, 0), 0);
        EQUAL(flexsc_run_once(), 1);
    }
    EQUAL(flexsc_cancel(&event), 0);
    EQUAL(flexsc_main_loop(), 0);
    CHECK(handled == 1 && event.cancelled && event.ret == -EINTR);
    CHECK(steps[0].ret == 1 && steps[1].ret == -EINTR && steps[2].ret == -ECANCELED);
}

TEST(a_malformed_chain_is_an_error)
{
    struct flexsc_step steps[FLEXSC_MAX_STEPS + 1] = {STEP(getpid, 0, 0), STEP(getpid, 0, 0)};
    const unsigned bad_flags[] = {1, 1U << 8, FLEXSC_STEP_TAKE(0), FLEXSC_STEP_DONT_WAIT};

    EQUAL(flexsc_chain(&event, steps, 1), -ENXIO);
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_chain(NULL, steps, 1), -EINVAL);
    EQUAL(flexsc_chain(&event, steps, 0), -EINVAL);
    EQUAL(flexsc_chain(&event, steps, LENGTH(steps)), -EINVAL);
    for (size_t i = 0; i < LENGTH(bad_flags); i++) {
        steps[1].flags = bad_flags[i];
        EQUAL(flexsc_chain(&event, steps, 2), -EINVAL);
    }
    EQUAL(run_steps(steps, 1), getpid());
}
