/* SPDX-License-Identifier: MIT */
#ifndef FAILURE_H
#define FAILURE_H

#include <errno.h>

#define CANNOT_RUN 126 /* the exit status, as from a shell */

/* Set to its own ID by a launcher, whose command then has that ID too. */
#define COMMAND_PID "FLEXSC_COMMAND_PID"
#define POSTED_NOTHING "this process posted nothing"
#define OWN_INSTRUCTIONS "it is written in Go, which has its own syscall instructions"
#define TOO_LIGHT "the load was too light to batch"

/* Why a process posted little or nothing. Programs read the code, and people the text. */
struct reason {
    const char *code, *text;
};

#define NO_REASON ((struct reason){"", ""})
#define LIGHT_LOAD ((struct reason){"light_load", TOO_LIGHT})
#define UNSUPPORTED(text) ((struct reason){"unsupported", text})

/* Why a registration failed. */
static inline const char *why_not(int error)
{
    switch (-error) {
    case ENOSYS:
        return "this kernel does not have it";
    case EPERM:
        return "kernel.flexsc_disabled or a sandbox forbids it";
    case EINVAL:
        return "FLEXSC_CORES repeats a CPU, or names one that is not available";
    default:
        return "a limit on threads, pages or memory was reached";
    }
}

#endif
