/* SPDX-License-Identifier: MIT */
#ifndef FAILURE_H
#define FAILURE_H

#include <errno.h>

#define CANNOT_RUN 126 /* the exit status, as from a shell */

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
