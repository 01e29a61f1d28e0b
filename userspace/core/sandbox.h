/* SPDX-License-Identifier: MIT */
/*
 * What the calling thread's seccomp filters allow. A filter cannot be read, and may kill for a call
 * that it does not know. So a child process makes each doubtful call first.
 */
#ifndef FLEXSC_SANDBOX_H
#define FLEXSC_SANDBOX_H

#include <errno.h>
#include <stdint.h>

#include "raw.h"

bool flexsc__has_filter(void);

/* It is made with -1 for each argument but the first, so that it has no effect. */
struct flexsc__trial {
    uint16_t nr;
    int32_t first;
};

/* Marks those for which a filter kills as forbidden. Returns false if no child could be made. */
bool flexsc__try_calls(const struct flexsc__trial *trials, size_t count);
bool flexsc__is_forbidden(unsigned nr);

/* RAW(), for a call that the caller can do without. */
#define RAW_IF_ALLOWED(nr, ...) (flexsc__is_forbidden(nr) ? -ENOSYS : RAW(nr, __VA_ARGS__))

#endif
