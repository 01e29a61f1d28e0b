// SPDX-License-Identifier: MIT
#include "launch.h"
#include "probe.h"

static int probe(void)
{
    uint32_t cores[FLEXSC__MAX_CORES];
    struct flexsc_params params;

    return probe_flexsc(&params, cores);
}

int main(int argc, char **argv)
{
    return launch("flexsc-threads", "Runs a threaded program on FlexSC.", probe, argc, argv);
}
