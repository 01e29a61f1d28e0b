// SPDX-License-Identifier: MIT
#include "launch.h"
#include "probe.h"

static int probe(void)
{
    if (is_known_unfiltered())
        return try_to_register(&(struct flexsc_params){.pages = 1});

    /* A filter may kill for FlexSC's own calls. Where /proc/sys is hidden, the library finds out.
     */
    if (access("/proc/sys/kernel", F_OK) == 0 && access("/proc/sys/kernel/flexsc_disabled", F_OK))
        return -ENOSYS;
    return 0;
}

int main(int argc, char **argv)
{
    return launch("flexsc-sockets", "Runs a program on exposed sockets.", probe, argc, argv);
}
