/* SPDX-License-Identifier: MIT */
/* Finding the engine for the carriers. The launcher does so, and the library again. */
#ifndef THREADS_ENGINE_H
#define THREADS_ENGINE_H

#include "probe.h"

/* Leaves the registration that the environment asks for in `params`. It exits on a bad setting. */
static inline struct flexsc__choice choose_engine(struct flexsc_params *params,
                                                  uint32_t cores[FLEXSC__MAX_CORES])
{
    if (flexsc__configure(params, cores, NULL))
        _exit(CANNOT_RUN);
    params->flags |= FLEXSC_REGISTER_CARRIER;
    return try_engines("flexsc-threads", params, named_engine());
}

#endif
