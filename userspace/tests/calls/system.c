// SPDX-License-Identifier: MIT
/* Rows for waiting, time, memory, IPC and the process. */
#include <linux/futex.h>
#include <mqueue.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/time.h>
#include <sys/timerfd.h>

#include "calls.h"

static const struct timespec moment = {0, 1000}, malformed = {0, -1};
static const struct itimerspec in_an_hour = {.it_value = {3600, 0}};
static const struct epoll_event writable = {EPOLLOUT, {.u64 = 7}};
static const struct rlimit limit = {4096, 8192};
static const struct sembuf up = {0, 2, 0}, down = {0, -1, 0};
static const struct mq_attr non_blocking = {.mq_flags = O_NONBLOCK};
static const long message[] = {5, 0x6162};
static const int word = 1;

static IN_OUT struct pollfd polled[] = {{PIPE_IN, POLLIN, 0}, {EMPTY_IN, POLLIN, 0}};
static IN_OUT unsigned long selected[2] = {0, 1UL << (PIPE_IN - 64) | 1UL << (EMPTY_IN - 64)};
static IN_OUT struct timespec no_time;

const struct row system_rows[] = {
    GOOD(QUERY, poll, polled, 2, -1),
    GOOD(QUERY, ppoll, polled, 2, &no_time),
    GOOD(QUERY, select, 128, selected, 0, 0, &no_time),
    GOOD(QUERY, pselect6, 128, selected, 0, 0, &no_time),
    GOOD(0, epoll_create, 1),
    GOOD(0, epoll_create1, EPOLL_CLOEXEC),
    GOOD(0, epoll_ctl, EPOLL_FD, EPOLL_CTL_DEL, PIPE_IN),
    BAD(EEXIST, QUERY, epoll_ctl, EPOLL_FD, EPOLL_CTL_ADD, PIPE_IN, &writable),
    GOOD(QUERY, epoll_wait, EPOLL_FD, out, 4, -1),
    GOOD(QUERY, epoll_pwait, EPOLL_FD, out, 4, -1),
    GOOD(QUERY, epoll_pwait2, EPOLL_FD, out, 4, &moment),
    GOOD(QUERY, futex, &word, FUTEX_WAKE_PRIVATE, 1),
    BAD(EAGAIN, QUERY, futex, &word, FUTEX_WAIT_PRIVATE, 0),
    BAD(ETIMEDOUT, QUERY, futex, &word, FUTEX_WAIT_PRIVATE, 1, &moment),
    GOOD(CHILD, wait4, -1, out),
    BAD(ECHILD, QUERY, wait4, -1, out),
    GOOD(CHILD | VARIES, waitid, P_ALL, 0, out, WEXITED),

    GOOD(QUERY | VARIES, time, out),
    GOOD(QUERY | VARIES, gettimeofday, out, out + 64),
    GOOD(QUERY | VARIES, clock_gettime, CLOCK_MONOTONIC, out),
    BAD(EINVAL, QUERY, clock_gettime, 99, out),
    GOOD(QUERY, clock_getres, CLOCK_REALTIME_COARSE, out),
    GOOD(QUERY, nanosleep, &moment, out),
    BAD(EINVAL, QUERY, nanosleep, &malformed),
    GOOD(QUERY, clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, &moment),
    GOOD(0, timerfd_create, CLOCK_REALTIME, TFD_NONBLOCK),
    GOOD(0, timerfd_settime, TIMER_FD, 0, &in_an_hour),
    GOOD(QUERY, timerfd_gettime, TIMER_FD, out),
    GOOD(0, alarm, 3600),
    GOOD(QUERY, getitimer, ITIMER_REAL, out),
    GOOD(0, setitimer, ITIMER_REAL, &in_an_hour),
    GOOD(QUERY | VARIES, times, out),

    GOOD(0, mmap, HOLE, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, FILE_FD),
    BAD(EEXIST, QUERY, mmap, AREA, PAGE, PROT_READ,
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1),
    GOOD(0, munmap, AREA + PAGE, PAGE),
    GOOD(0, mremap, AREA, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, HOLE),
    GOOD(0, mprotect, AREA, PAGE, PROT_READ),
    BAD(ENOMEM, QUERY, mprotect, HOLE, PAGE, PROT_READ),
    GOOD(0, madvise, AREA, PAGE, MADV_DONTNEED),
    GOOD(QUERY, msync, AREA, PAGE, MS_SYNC),
    GOOD(QUERY, mincore, AREA, 4 * PAGE, out),
    GOOD(0, mlock, AREA + PAGE, PAGE),
    GOOD(0, mlock2, AREA + PAGE, PAGE, MLOCK_ONFAULT),
    GOOD(0, munlock, AREA + 3 * PAGE, PAGE),

    GOOD(IPC, shmget, 2, PAGE, IPC_CREAT | 0600),
    GOOD(IPC, shmat, 0, HOLE, SHM_RDONLY),
    GOOD(IPC, shmdt, SEGMENT),
    GOOD(IPC | QUERY, shmctl, 0, IPC_STAT, out),
    GOOD(IPC, semget, 2, 1, IPC_CREAT | 0600),
    GOOD(IPC, semop, 0, &up, 1),
    GOOD(IPC, semtimedop, 0, &up, 1, &moment),
    BAD(EAGAIN, IPC | QUERY, semtimedop, 0, &down, 1, &moment),
    GOOD(IPC, semctl, 0, 0, SETVAL, 9),
    GOOD(IPC, msgget, 2, IPC_CREAT | 0600),
    GOOD(IPC, msgsnd, 0, message, 2),
    GOOD(IPC, msgrcv, 0, out, 16, 0, IPC_NOWAIT),
    GOOD(IPC, msgctl, 0, IPC_RMID),
    GOOD(IPC, mq_open, "queue", O_RDONLY),
    GOOD(IPC, mq_unlink, "queue"),
    GOOD(IPC, mq_timedsend, QUEUE_FD, "new", 3, 1),
    GOOD(IPC, mq_timedreceive, QUEUE_FD, out, 16, out + 64),
    GOOD(IPC, mq_getsetattr, QUEUE_FD, &non_blocking, out),

    GOOD(QUERY, getpid),
    GOOD(QUERY, getppid),
    GOOD(QUERY, getpgrp),
    GOOD(QUERY, getpgid, 0),
    GOOD(QUERY, getsid, 0),
    BAD(ESRCH, QUERY, getsid, 999999),
    GOOD(QUERY, getuid),
    GOOD(QUERY, geteuid),
    GOOD(QUERY, getgid),
    GOOD(QUERY, getegid),
    GOOD(QUERY, getresuid, out, out + 8, out + 16),
    GOOD(QUERY, getresgid, out, out + 8, out + 16),
    GOOD(QUERY, getgroups, 16, out),
    GOOD(QUERY, getrlimit, RLIMIT_NOFILE, out),
    GOOD(0, setrlimit, RLIMIT_CORE, &limit),
    GOOD(0, prlimit64, 0, RLIMIT_CORE, &limit, out),
    GOOD(OWN_PID, kill, 0, SIGUSR1),
    BAD(ESRCH, QUERY, kill, 999999, 0),
    GOOD(OWN_PID, pidfd_open, 0, 0),
    GOOD(0, pidfd_send_signal, PID_FD, SIGUSR1),
    GOOD(QUERY, uname, out),
    GOOD(QUERY | VARIES, sysinfo, out),
    GOOD(QUERY | VARIES, getrandom, out, 32),
    {0},
};
