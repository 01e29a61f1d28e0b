/* SPDX-License-Identifier: MIT */
/* For the launcher, and for the library when it is preloaded by hand. */
#ifndef THREADS_PROBE_H
#define THREADS_PROBE_H

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "config.h"
#include "failure.h"

static inline bool flexsc_is_required(void)
{
    const char *value = getenv("FLEXSC_REQUIRE");

    return value && *value && strcmp(value, "0") != 0;
}

/* Returns false, after a warning, if the program should run natively. Exits if it must not run. */
static inline bool probe_flexsc(struct flexsc_params *params, uint32_t cores[FLEXSC__MAX_CORES])
{
    struct flexsc__core core;

    if (flexsc__configure(params, cores, NULL))
        _exit(CANNOT_RUN);

    int error = flexsc__core_open(&core, params);

    if (!error) {
        flexsc__core_close(&core);
        return true;
    }
    bool refuse = flexsc_is_required() || error == -EINVAL;

    dprintf(STDERR_FILENO, "flexsc-threads: %s: %s\n",
            refuse ? "cannot start FlexSC" : "running without FlexSC", why_not(error));
    if (refuse)
        _exit(CANNOT_RUN);
    return false;
}

#endif
