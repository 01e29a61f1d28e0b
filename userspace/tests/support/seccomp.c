// SPDX-License-Identifier: MIT
#include <linux/filter.h>
#include <linux/seccomp.h>

#include "posted.h"

void install_filter(unsigned nr, unsigned first, unsigned verdict, unsigned long flags)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, nr, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags,
               &(struct sock_fprog){LENGTH(code), code}));
}
