// SPDX-License-Identifier: MIT
/* Sets marks from a shell. `flexmark run COMMAND` marks the start and the end of a command. */
#include "flexmark.h"

#include <err.h>
#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int measure(char **command)
{
    pid_t child;
    int status;

    FLEXMARK(0);
    errno = posix_spawnp(&child, *command, NULL, NULL, command, environ);
    if (errno || waitpid(child, &status, 0) < 0) {
        FLEXMARK(FLEXMARK_OFF);
        err(127, "%s", *command);
    }
    FLEXMARK(FLEXMARK_OFF);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int main(int argc, char **argv)
{
    if (argc > 2 && strcmp(argv[1], "run") == 0)
        return measure(argv + 2);
    if (argc == 2 && strcmp(argv[1], "warm") == 0)
        FLEXMARK(FLEXMARK_WARM);
    else if (argc == 2 && strcmp(argv[1], "count") == 0)
        FLEXMARK(0);
    else if (argc == 2 && strcmp(argv[1], "off") == 0)
        FLEXMARK(FLEXMARK_OFF);
    else
        errx(2, "usage: flexmark warm|count|off, or flexmark run COMMAND...");
    return 0;
}
