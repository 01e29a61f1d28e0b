// SPDX-License-Identifier: MIT
#include "launch.h"
#include "probe.h"

static const char *prepare(void)
{
    uint32_t cores[FLEXSC__MAX_CORES];
    struct flexsc_params params;
    const char *cause = why_no_carriers(&params, cores);

    /* Restartable sequences belong to a kernel task. This way libc tells the program that it has
     * none. */
    if (!cause)
        add_to_variable("GLIBC_TUNABLES", "glibc.pthread.rseq=0");
    return cause;
}

int main(int argc, char **argv)
{
    return launch("flexsc-threads", "Runs a threaded program on FlexSC.", prepare, argc, argv);
}
