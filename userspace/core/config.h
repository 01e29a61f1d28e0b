/* SPDX-License-Identifier: MIT */
#ifndef FLEXSC_CONFIG_H
#define FLEXSC_CONFIG_H

#include "engines.h"

enum {
    FLEXSC__MAX_CORES = 1024
};

/*
 * The flexsc__read_*() functions read environment variables. Each returns 0 or a negative error
 * number, and leaves its output alone if the variable is not set. All but flexsc__read_path()
 * explain a bad value on standard error.
 */
int flexsc__read_number(const char *name, uint32_t min, uint32_t max, uint32_t *number);

/* Reads a path, and makes it absolute at once, since a server may change its directory later. */
int flexsc__read_path(const char *name, char absolute[PATH_MAX]);

/* Turns tracing on if FLEXSC_TRACE says so. flexsc__configure() does this too. */
int flexsc__read_trace(void);

/* Reads FLEXSC_ENGINE. */
int flexsc__read_engine(enum flexsc__engine *engine);

/* Reads FLEXSC_MIN_BATCH. */
int flexsc__read_min_batch(uint32_t *batch);

/* Reads FLEXSC_CORES. The caller must set `count` to 0 first. */
int flexsc__read_cores(uint32_t cores[FLEXSC__MAX_CORES], uint32_t *count);

/*
 * Saves FLEXSC_ENGINE, FLEXSC_MIN_BATCH and FLEXSC_COUNTERS as they are now, since a server may
 * clear the environment of its workers.
 */
void flexsc__remember_variables(void);

/* Merges `config`, which may be NULL, the environment and the defaults into `params`. */
int flexsc__configure(struct flexsc_params *params, uint32_t cores[FLEXSC__MAX_CORES],
                      const struct flexsc_config *config);

/*
 * Opens a core with the settings from flexsc__configure(), on the engine that FLEXSC_ENGINE names
 * or else on the first that works.
 */
int flexsc__open_choosing(struct flexsc__core *core, const struct flexsc_config *config,
                          struct flexsc__choice *choice);
int flexsc__open(struct flexsc__core *core, const struct flexsc_config *config);

#endif
