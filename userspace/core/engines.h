/* SPDX-License-Identifier: MIT */
/* Choosing the engine that runs a core's calls. */
#ifndef FLEXSC_ENGINES_H
#define FLEXSC_ENGINES_H

#include "core.h"

enum flexsc__engine {
    FLEXSC__NO_ENGINE,
    FLEXSC__KERNEL_ENGINE,
    FLEXSC__USER_ENGINE,
};

struct flexsc__choice {
    enum flexsc__engine engine;
    const char *reason; /* why no better one is used, or NULL */
};

const char *flexsc__engine_name(enum flexsc__engine engine);
/* Returns a text that explains an error from opening a core. */
const char *flexsc__why_not(int error);

/*
 * Opens the core on the engine that is named, or else on the first that works. With no engine,
 * it returns a negative error number, and the choice says why.
 */
int flexsc__open_on_best(struct flexsc__core *core, const struct flexsc_params *params,
                         enum flexsc__engine named, struct flexsc__choice *choice);
/* Opens a further core on the engine that has already been chosen. */
int flexsc__open_on(struct flexsc__core *core, const struct flexsc_params *params,
                    enum flexsc__engine engine);

/* Whether /proc/sys shows that the kernel lacks FlexSC. This makes none of FlexSC's own calls. */
bool flexsc__kernel_is_absent(void);

#endif
