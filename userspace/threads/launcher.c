// SPDX-License-Identifier: MIT
#include "engine.h"
#include "launch.h"

static const char *prepare(void)
{
    uint32_t cores[FLEXSC__MAX_CORES];
    struct flexsc_params params;
    struct flexsc__choice choice = choose_engine(&params, cores);

    /*
     * Restartable sequences belong to a kernel task, so they cannot follow a thread to a carrier.
     * With this tunable, libc tells the program that it has none.
     */
    if (choice.engine)
        add_to_variable("GLIBC_TUNABLES", "glibc.pthread.rseq=0");
    return choice.engine ? NULL : choice.reason;
}

int main(int argc, char **argv)
{
    return launch("flexsc-threads", "Runs a threaded program on FlexSC.", prepare, argc, argv);
}
