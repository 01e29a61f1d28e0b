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

/* A call to try. All its arguments but the first are -1, so that it has no effect. */
struct flexsc__trial {
    uint16_t nr;
    int32_t first;
};

/*
 * Tries the calls in a child, and marks as forbidden those for which a filter kills it. Returns
 * false if no child could be made.
 */
bool flexsc__try_calls(const struct flexsc__trial *trials, size_t count);
bool flexsc__is_forbidden(unsigned nr);

/* Like RAW(), but yields -ENOSYS for a forbidden call. Use it where there is a fallback. */
#define RAW_IF_ALLOWED(nr, ...) (flexsc__is_forbidden(nr) ? -ENOSYS : RAW(nr, __VA_ARGS__))

#endif
