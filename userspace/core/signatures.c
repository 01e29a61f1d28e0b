// SPDX-License-Identifier: MIT
#include "signatures.h"

#include <stddef.h>

#define CALL(name, kinds) [__NR_##name] = {#name, #kinds}

// clang-format off
static const struct flexsc__signature signatures[] = {
    CALL(read, fxl), CALL(write, fxl), CALL(readv, fxd), CALL(writev, fxd), CALL(pread64, fxll),
    CALL(pwrite64, fxll), CALL(preadv, fxdl), CALL(pwritev, fxdl), CALL(preadv2, fxdllb),
    CALL(pwritev2, fxdllb), CALL(sendfile, ffxl), CALL(splice, fxfxlb), CALL(tee, fflb),
    CALL(vmsplice, fxlb), CALL(copy_file_range, fxfxlb), CALL(lseek, fld), CALL(fsync, f),
    CALL(fdatasync, f), CALL(sync, ), CALL(syncfs, f), CALL(sync_file_range, fllb),
    CALL(fallocate, fbll), CALL(fadvise64, flld), CALL(readahead, fll), CALL(cachestat, fxxb),
    CALL(truncate, sl), CALL(ftruncate, fl), CALL(open, sbo), CALL(openat, fsbo),
    CALL(openat2, fsxl), CALL(creat, so), CALL(close, f), CALL(close_range, ddb), CALL(dup, f),
    CALL(dup2, ff), CALL(dup3, ffb), CALL(fcntl, fdx), CALL(flock, fb), CALL(ioctl, fbx),
    CALL(pipe, x), CALL(pipe2, xb), CALL(memfd_create, sb), CALL(eventfd, d), CALL(eventfd2, db),
    CALL(stat, sx), CALL(fstat, fx), CALL(lstat, sx), CALL(newfstatat, fsxb), CALL(statx, fsbbx),
    CALL(statfs, sx), CALL(fstatfs, fx), CALL(access, so), CALL(faccessat, fso),
    CALL(faccessat2, fsob), CALL(getdents, fxd), CALL(getdents64, fxd), CALL(getcwd, xl),
    CALL(chdir, s), CALL(fchdir, f), CALL(umask, o), CALL(mkdir, so), CALL(mkdirat, fso),
    CALL(rmdir, s), CALL(mknod, sob), CALL(mknodat, fsob), CALL(link, ss), CALL(linkat, fsfsb),
    CALL(symlink, ss), CALL(symlinkat, sfs), CALL(readlink, sxd), CALL(readlinkat, fsxd),
    CALL(unlink, s), CALL(unlinkat, fsb), CALL(rename, ss), CALL(renameat, fsfs),
    CALL(renameat2, fsfsb), CALL(chmod, so), CALL(fchmod, fo), CALL(fchmodat, fso),
    CALL(fchmodat2, fsob), CALL(chown, sdd), CALL(fchown, fdd), CALL(lchown, sdd),
    CALL(fchownat, fsddb), CALL(utime, sx), CALL(utimes, sx), CALL(futimesat, fsx),
    CALL(utimensat, fxxb), CALL(setxattr, sxxlb), CALL(lsetxattr, sxxlb), CALL(fsetxattr, fxxlb),
    CALL(getxattr, sxxl), CALL(lgetxattr, sxxl), CALL(fgetxattr, fxxl), CALL(listxattr, sxl),
    CALL(llistxattr, sxl), CALL(flistxattr, fxl), CALL(removexattr, sx), CALL(lremovexattr, sx),
    CALL(fremovexattr, fx), CALL(inotify_init, ), CALL(inotify_init1, b),
    CALL(inotify_add_watch, fsb), CALL(inotify_rm_watch, fd), CALL(socket, dbd),
    CALL(socketpair, dbdx), CALL(bind, fxd), CALL(listen, fd), CALL(connect, fxd),
    CALL(accept, fxx), CALL(accept4, fxxb), CALL(shutdown, fd), CALL(getsockname, fxx),
    CALL(getpeername, fxx), CALL(getsockopt, fddxx), CALL(setsockopt, fddxd), CALL(sendto, fxlbxd),
    CALL(recvfrom, fxlbxx), CALL(sendmsg, fxb), CALL(recvmsg, fxb), CALL(sendmmsg, fxdb),
    CALL(recvmmsg, fxdbx), CALL(poll, xdd), CALL(ppoll, xdxxl), CALL(select, dxxxx),
    CALL(pselect6, dxxxxx), CALL(epoll_create, d), CALL(epoll_create1, b), CALL(epoll_ctl, fdfx),
    CALL(epoll_wait, fxdd), CALL(epoll_pwait, fxddxl), CALL(epoll_pwait2, fxdxxl),
    CALL(futex, xbdxxb), CALL(wait4, dxbx), CALL(waitid, ddxbx), CALL(time, x),
    CALL(gettimeofday, xx), CALL(clock_gettime, dx), CALL(clock_getres, dx), CALL(nanosleep, xx),
    CALL(clock_nanosleep, dbxx), CALL(timerfd_create, db), CALL(timerfd_settime, fbxx),
    CALL(timerfd_gettime, fx), CALL(alarm, d), CALL(getitimer, dx), CALL(setitimer, dxx),
    CALL(times, x), CALL(mmap, xlbbfl), CALL(munmap, xl), CALL(mremap, xllbx), CALL(mprotect, xlb),
    CALL(madvise, xld), CALL(msync, xlb), CALL(mincore, xlx), CALL(mlock, xl), CALL(mlock2, xlb),
    CALL(munlock, xl), CALL(shmget, blb), CALL(shmat, dxb), CALL(shmdt, x), CALL(shmctl, ddx),
    CALL(semget, bdb), CALL(semop, dxd), CALL(semtimedop, dxdx), CALL(semctl, dddx),
    CALL(msgget, bb), CALL(msgsnd, dxlb), CALL(msgrcv, dxllb), CALL(msgctl, ddx),
    CALL(mq_open, sbox), CALL(mq_unlink, s), CALL(mq_timedsend, fxldx),
    CALL(mq_timedreceive, fxlxx), CALL(mq_getsetattr, fxx), CALL(getpid, ), CALL(gettid, ),
    CALL(getppid, ), CALL(getpgrp, ), CALL(getpgid, d), CALL(getsid, d), CALL(getuid, ),
    CALL(geteuid, ), CALL(getgid, ), CALL(getegid, ), CALL(getresuid, xxx), CALL(getresgid, xxx),
    CALL(getgroups, dx), CALL(getrlimit, dx), CALL(setrlimit, dx), CALL(prlimit64, ddxx),
    CALL(kill, dd), CALL(pidfd_open, db), CALL(pidfd_send_signal, fdxb), CALL(uname, x),
    CALL(sysinfo, x), CALL(getrandom, xlb),
};
// clang-format on

const struct flexsc__signature *flexsc__signature_of(uint32_t nr)
{
    return nr < sizeof(signatures) / sizeof(*signatures) && *signatures[nr].name ? &signatures[nr]
                                                                                 : NULL;
}
