// SPDX-License-Identifier: MIT
/*
 * Runs a command under a seccomp filter like a service manager's: it allows Linux's own calls but
 * for a few, and kills for the rest, FlexSC's included.
 *
 *   filtered [-NUMBER]... COMMAND [ARGUMENT]...
 *
 * Each -NUMBER is one more call that it kills for.
 */
#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    BEYOND_LINUX = 512
};

static void kill_for(unsigned comparison, unsigned number)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | comparison | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(code) / sizeof(*code), code};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        err(1, "cannot install a filter");
}

int main(int argc, char **argv)
{
    int first = 1;

    kill_for(BPF_JGE, BEYOND_LINUX);
    kill_for(BPF_JEQ, SYS_reboot);
    for (; first < argc && *argv[first] == '-'; first++)
        kill_for(BPF_JEQ, strtoul(argv[first] + 1, NULL, 10));
    if (first == argc)
        errx(2, "usage: filtered [-NUMBER]... COMMAND [ARGUMENT]...");
    execvp(argv[first], &argv[first]);
    err(127, "%s", argv[first]);
}
