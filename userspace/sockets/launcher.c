// SPDX-License-Identifier: MIT
#include "launch.h"
#include "probe.h"

static const char *prepare(void)
{
    if (!has_seccomp_filter())
        return why_not_registered("flexsc-sockets", &(struct flexsc_params){.pages = 1});

    /* A filter may kill for FlexSC's own calls. Where /proc/sys is hidden, the library finds out.
     */
    if (access("/proc/sys/kernel", F_OK) == 0 && access("/proc/sys/kernel/flexsc_disabled", F_OK))
        return why_not(-ENOSYS);
    return NULL;
}

int main(int argc, char **argv)
{
    return launch("flexsc-sockets", "Runs a program on exposed sockets.", prepare, argc, argv);
}
