/* SPDX-License-Identifier: MIT */
#ifndef FLEXSC_CONFIG_H
#define FLEXSC_CONFIG_H

#include "engines.h"

enum {
    FLEXSC__MAX_CORES = 1024
};

/* Leaves `number` alone if the variable is not set. Says what is wrong with a bad one. */
int flexsc__read_number(const char *name, uint32_t min, uint32_t max, uint32_t *number);

/* The same for a path. It is made absolute now, since a server changes its directory. */
int flexsc__read_path(const char *name, char absolute[PATH_MAX]);

/* Turns tracing on if FLEXSC_TRACE says so. flexsc__configure() does this too. */
int flexsc__read_trace(void);

/* Leaves `engine` alone if FLEXSC_ENGINE is not set. */
int flexsc__read_engine(enum flexsc__engine *engine);

/* The same for FLEXSC_MIN_BATCH. */
int flexsc__read_min_batch(uint32_t *batch);

/* The same for FLEXSC_CORES. `count` starts at 0. */
int flexsc__read_cores(uint32_t cores[FLEXSC__MAX_CORES], uint32_t *count);

/* Keeps the variables as they are now, for a server that clears its workers' environment. */
void flexsc__remember_variables(void);

/* Merges `config`, which may be NULL, the environment and the defaults into `params`. */
int flexsc__configure(struct flexsc_params *params, uint32_t cores[FLEXSC__MAX_CORES],
                      const struct flexsc_config *config);

/* Opens a core with what flexsc__configure() makes of `config`, on the engine that is due. */
int flexsc__open_choosing(struct flexsc__core *core, const struct flexsc_config *config,
                          struct flexsc__choice *choice);
int flexsc__open(struct flexsc__core *core, const struct flexsc_config *config);

#endif
