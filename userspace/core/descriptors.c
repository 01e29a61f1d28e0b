// SPDX-License-Identifier: MIT
#include "descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>

#include "raw.h"

enum {
    /* The descriptor table is as large as its highest number, and each fork copies all of it. */
    HIGHEST = 32768
};

/* Linux gives out the lowest free number, so the program comes to those below its limit last. */
int flexsc__copy_aside(int fd)
{
    struct rlimit limit = {0};
    long copy = -EMFILE;

    RAW(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
    long floor = limit.rlim_cur < HIGHEST ? (long)limit.rlim_cur : HIGHEST;

    for (long taken = 0; copy == -EMFILE && floor > 0; taken++) {
        floor -= 1 + taken / 64;
        copy = RAW(SYS_fcntl, fd, F_DUPFD_CLOEXEC, floor > 0 ? floor : 0);
    }
    return (int)copy;
}

int flexsc__move_aside(int fd)
{
    int copy = fd < 0 ? fd : flexsc__copy_aside(fd);

    if (copy < 0)
        return fd;
    RAW(SYS_close, copy > fd ? fd : copy);
    return copy > fd ? copy : fd;
}
