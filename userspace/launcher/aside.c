// SPDX-License-Identifier: MIT
/*
 * A launcher preloads this in place of a library that cannot help. It only keeps the cause for
 * flexsc-top, since servers such as Redis overwrite their environment with their process title.
 */
#include <stdio.h>
#include <stdlib.h>

#include "failure.h"
#include "status.h"

__attribute__((constructor)) static void start(void)
{
    static char launcher[256];

    snprintf(launcher, sizeof(launcher), "%s", getenv(STANDS_ASIDE) ?: "");
    const char *cause = split_off_cause(launcher);

    if (cause)
        flexsc__show(launcher, (struct flexsc__choice){.reason = cause}, UNSUPPORTED(cause));
}
