// SPDX-License-Identifier: MIT
/*
 * Runs a command with a table of descriptors that is large already. When threads share a table,
 * Linux waits for RCU each time that it doubles, and that stall could fall in a measured window.
 */
#include <err.h>
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    DESCRIPTORS = 4096
};

int main(int argc, char **argv)
{
    if (argc < 2)
        errx(2, "usage: roomy COMMAND [ARGUMENT]...");
    /* The copy stays open, since a fork keeps only as much of the table as is in use. */
    if (fcntl(STDERR_FILENO, F_DUPFD, (int)MIN(sysconf(_SC_OPEN_MAX), DESCRIPTORS) - 1) < 0)
        err(1, "cannot grow the table of descriptors");
    execvp(argv[1], argv + 1);
    err(127, "%s", argv[1]);
}
