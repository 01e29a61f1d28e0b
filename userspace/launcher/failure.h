/* SPDX-License-Identifier: MIT */
#ifndef FAILURE_H
#define FAILURE_H

#include <string.h>

#define CANNOT_RUN 126 /* the exit status, as from a shell */

/* A launcher sets this to its process ID, which the command keeps across the exec. */
#define COMMAND_PID "FLEXSC_COMMAND_PID"
#define POSTED_NOTHING "this process posted nothing"
#define OWN_INSTRUCTIONS "it is written in Go, which has its own syscall instructions"

/* Set to "LAUNCHER: CAUSE" for a command that runs without its launcher's library. */
#define STANDS_ASIDE "FLEXSC_STANDS_ASIDE"

/* Splits a value of STANDS_ASIDE. Leaves the launcher's name in it; returns the cause or NULL. */
static inline const char *split_off_cause(char *value)
{
    char *colon = strstr(value, ": ");

    if (colon)
        *colon = '\0';
    return colon ? colon + 2 : NULL;
}

#endif
