// SPDX-License-Identifier: MIT
/* Job control stops the thread that makes the call, so a background job's call has to trap. */
#include <pty.h>

#include "../support/posted.h"

static int terminal;
static char byte;

static void use_it_from_the_background(void)
{
    OK(setpgid(0, 0));
    start();
    CHECK(refused(CALL(read, terminal, &byte, 1)));
    CHECK(refused(CALL(write, terminal, "x", 1)));
    CHECK(refused(CALL(read, OK(open("/dev/tty", O_RDONLY)), &byte, 1)));
    EQUAL(run(CALL(read, OK(open("/dev/zero", O_RDONLY)), &byte, 1)), 1);
}

TEST(only_a_background_jobs_calls_on_its_terminal_are_sent_back)
{
    int master;

    OK(setsid());
    OK(openpty(&master, &terminal, NULL, NULL, NULL));
    OK(ioctl(terminal, TIOCSCTTY, 0));
    in_child(use_it_from_the_background);

    signal(SIGHUP, SIG_IGN);
    start();
    EQUAL(write(master, "x\n", 2), 2);
    EQUAL(run(CALL(read, terminal, &byte, 1)), 1);
}
