// SPDX-License-Identifier: MIT
/*
 * Runs a command under a seccomp filter like a service manager's. The filter allows Linux's own
 * calls except reboot(), and kills for the rest, FlexSC's included.
 *
 *   filtered [-NUMBER]... COMMAND [ARGUMENT]...
 *   filtered --container COMMAND [ARGUMENT]...
 *
 * Each -NUMBER is one more call that it kills for. With --container the filter is like Docker's
 * default instead, which refuses many more calls, and kills for none.
 */
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    BEYOND_LINUX = 512
};

static void answer(unsigned comparison, unsigned number, unsigned verdict)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | comparison | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(code) / sizeof(*code), code};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        err(1, "cannot install a filter");
}

static void filter_as_a_container(void)
{
    static const unsigned refused[] = {
        SYS_add_key,
        SYS_bpf,
        SYS_get_mempolicy,
        SYS_io_uring_enter,
        SYS_io_uring_register,
        SYS_io_uring_setup,
        SYS_kcmp,
        SYS_keyctl,
        SYS_mbind,
        SYS_mount,
        SYS_perf_event_open,
        SYS_pidfd_getfd,
        SYS_pivot_root,
        SYS_reboot,
        SYS_request_key,
        SYS_set_mempolicy,
        SYS_setns,
        SYS_umount2,
        SYS_unshare,
        SYS_userfaultfd,
    };

    answer(BPF_JGE, BEYOND_LINUX, SECCOMP_RET_ERRNO | ENOSYS);
    answer(BPF_JEQ, SYS_clone3, SECCOMP_RET_ERRNO | ENOSYS);
    for (size_t i = 0; i < sizeof(refused) / sizeof(*refused); i++)
        answer(BPF_JEQ, refused[i], SECCOMP_RET_ERRNO | EPERM);
}

int main(int argc, char **argv)
{
    int first = 1;

    if (argc > 1 && strcmp(argv[1], "--container") == 0) {
        filter_as_a_container();
        first++;
    } else {
        answer(BPF_JGE, BEYOND_LINUX, SECCOMP_RET_KILL_PROCESS);
        answer(BPF_JEQ, SYS_reboot, SECCOMP_RET_KILL_PROCESS);
    }
    for (; first < argc && *argv[first] == '-'; first++)
        answer(BPF_JEQ, strtoul(argv[first] + 1, NULL, 10), SECCOMP_RET_KILL_PROCESS);
    if (first == argc)
        errx(2, "usage: filtered [--container] [-NUMBER]... COMMAND [ARGUMENT]...");
    execvp(argv[first], &argv[first]);
    err(127, "%s", argv[first]);
}
