// SPDX-License-Identifier: MIT
#include "launch.h"
#include "probe.h"

static const char *prepare(void)
{
    if (named_engine() == FLEXSC__USER_ENGINE)
        return "exposed sockets need the kernel engine";
    static uint32_t cores[FLEXSC__MAX_CORES];
    struct flexsc_params params = {.pages = 1, .cores = (uintptr_t)cores};

    if (flexsc__read_cores(cores, &params.nr_cores))
        exit(CANNOT_RUN);
    if (!flexsc__has_filter())
        return try_engines("flexsc-sockets", &params, FLEXSC__KERNEL_ENGINE).reason;

    /*
     * Do not register here, since the filter may kill for FlexSC's own calls. If /proc/sys is
     * hidden, the library finds out later whether the kernel has FlexSC.
     */
    return flexsc__kernel_is_absent() ? flexsc__why_not(-ENOSYS) : NULL;
}

int main(int argc, char **argv)
{
    return launch("flexsc-sockets", "Runs a program on exposed sockets.", prepare, argc, argv);
}
