// SPDX-License-Identifier: MIT
/* The calls that the owner tries itself. Any other is made elsewhere, as engine.h explains. */
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "engine.h"
#include "tasks.h"

enum {
    NR_CALLS = 512,
    /* A change to more memory than this takes too long. */
    LARGEST_MAPPING = 4 << 20,
    /* A signal of the engine's could cut short a request for more random bytes than this. */
    MOST_RANDOM_BYTES = 256,
};

static long try_as_it_is(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    (void)job;
    return user->is_wary ? ELSEWHERE : make_entry(entry);
}

static long try_fcntl(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    (void)job;
    switch ((int)entry->args[1]) {
    case F_SETFL:
        watch_of(user, (int)entry->args[0])->streak = 0;
        return make_entry(entry);
    case F_GETFL:
    case F_GETFD:
    case F_SETFD:
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
        return make_entry(entry);
    default:
        return ELSEWHERE;
    }
}

static long try_ioctl(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    (void)job;
    switch ((unsigned)entry->args[1]) {
    case FIONBIO:
        watch_of(user, (int)entry->args[0])->streak = 0;
        return make_entry(entry);
    case FIONREAD:
    case TIOCOUTQ:
    case TCGETS:
    case TIOCGWINSZ:
    case FIOCLEX:
    case FIONCLEX:
        return make_entry(entry);
    default:
        return ELSEWHERE;
    }
}

static long try_option(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    (void)job;
    if ((int)entry->args[1] == SOL_SOCKET)
        watch_of(user, (int)entry->args[0])->streak = 0;
    return make_entry(entry);
}

static long try_memory(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    bool is_plain = entry->nr == SYS_mmap ? !(entry->args[3] & (MAP_POPULATE | MAP_LOCKED))
                    : entry->nr == SYS_madvise
                        ? entry->args[2] == MADV_DONTNEED || entry->args[2] == MADV_FREE
                        : true;

    return is_plain && entry->args[1] <= LARGEST_MAPPING ? try_as_it_is(user, job, entry)
                                                         : ELSEWHERE;
}

static long try_getrandom(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    return entry->args[1] <= MOST_RANDOM_BYTES && user->is_carrier ? try_as_it_is(user, job, entry)
                                                                   : ELSEWHERE;
}

/* A call that is in `kinds` but not in this table is made as it is. */
static attempt *const attempts[NR_CALLS] = {
    [SYS_accept] = flexsc__try_accept,
    [SYS_accept4] = flexsc__try_accept,
    [SYS_connect] = flexsc__try_connect,
    [SYS_poll] = flexsc__try_poll,
    [SYS_epoll_wait] = flexsc__try_epoll_wait,
    [SYS_epoll_pwait] = flexsc__try_epoll_wait,
    [SYS_recvfrom] = flexsc__try_receive,
    [SYS_recvmsg] = flexsc__try_receive,
    [SYS_open] = flexsc__try_open,
    [SYS_openat] = flexsc__try_open,
    [SYS_fstat] = flexsc__try_fstat,
    [SYS_stat] = flexsc__try_lookup,
    [SYS_lstat] = flexsc__try_lookup,
    [SYS_newfstatat] = flexsc__try_lookup,
    [SYS_statx] = flexsc__try_lookup,
    [SYS_access] = flexsc__try_lookup,
    [SYS_faccessat] = flexsc__try_lookup,
    [SYS_faccessat2] = flexsc__try_lookup,
    [SYS_read] = flexsc__try_read,
    [SYS_readv] = flexsc__try_read,
    [SYS_pread64] = flexsc__try_read,
    [SYS_preadv] = flexsc__try_read,
    [SYS_sendto] = flexsc__try_send,
    [SYS_sendmsg] = flexsc__try_send,
    [SYS_write] = flexsc__try_write,
    [SYS_writev] = flexsc__try_write,
    [SYS_pwrite64] = flexsc__try_write,
    [SYS_pwritev] = flexsc__try_write,
    [SYS_sendfile] = flexsc__try_sendfile,
    [SYS_close] = flexsc__try_close,
    [SYS_fcntl] = try_fcntl,
    [SYS_ioctl] = try_ioctl,
    [SYS_setsockopt] = try_option,
    [SYS_mmap] = try_memory,
    [SYS_munmap] = try_memory,
    [SYS_mprotect] = try_memory,
    [SYS_madvise] = try_memory,
    [SYS_getrandom] = try_getrandom,
};

// clang-format off
static const uint8_t kinds[NR_CALLS] = {
    [SYS_accept] = ACCEPTS, [SYS_accept4] = ACCEPTS, [SYS_connect] = ACCEPTS,
    [SYS_poll] = POLLS, [SYS_epoll_wait] = POLLS, [SYS_epoll_pwait] = POLLS,
    [SYS_recvfrom] = RECEIVES, [SYS_recvmsg] = RECEIVES,
    [SYS_open] = OPENS, [SYS_openat] = OPENS,
    [SYS_stat] = LOOKUPS, [SYS_lstat] = LOOKUPS, [SYS_newfstatat] = LOOKUPS, [SYS_statx] = LOOKUPS,
    [SYS_access] = LOOKUPS, [SYS_faccessat] = LOOKUPS, [SYS_faccessat2] = LOOKUPS,
    [SYS_fstat] = STATS, [SYS_lseek] = STATS,
    [SYS_read] = READS, [SYS_readv] = READS, [SYS_pread64] = READS, [SYS_preadv] = READS,
    [SYS_sendto] = SENDS, [SYS_sendmsg] = SENDS, [SYS_write] = SENDS, [SYS_writev] = SENDS,
    [SYS_pwrite64] = SENDS, [SYS_pwritev] = SENDS,
    [SYS_sendfile] = SENDFILES,
    [SYS_shutdown] = SHUTDOWNS,
    [SYS_close] = CLOSES,

    [SYS_fcntl] = BRIEF, [SYS_ioctl] = BRIEF, [SYS_dup] = BRIEF, [SYS_pipe] = BRIEF,
    [SYS_pipe2] = BRIEF, [SYS_eventfd2] = BRIEF, [SYS_epoll_create1] = BRIEF,
    [SYS_epoll_ctl] = BRIEF, [SYS_timerfd_settime] = BRIEF, [SYS_timerfd_gettime] = BRIEF,
    [SYS_socket] = BRIEF, [SYS_socketpair] = BRIEF, [SYS_listen] = BRIEF,
    [SYS_getsockname] = BRIEF, [SYS_getpeername] = BRIEF, [SYS_getsockopt] = BRIEF,
    [SYS_setsockopt] = BRIEF,
    [SYS_mmap] = BRIEF, [SYS_munmap] = BRIEF, [SYS_mprotect] = BRIEF, [SYS_madvise] = BRIEF,
    [SYS_time] = BRIEF, [SYS_gettimeofday] = BRIEF, [SYS_times] = BRIEF, [SYS_getcwd] = BRIEF,
    [SYS_getpid] = BRIEF, [SYS_getppid] = BRIEF, [SYS_getpgrp] = BRIEF, [SYS_getpgid] = BRIEF,
    [SYS_getsid] = BRIEF, [SYS_getuid] = BRIEF, [SYS_geteuid] = BRIEF, [SYS_getgid] = BRIEF,
    [SYS_getegid] = BRIEF, [SYS_getresuid] = BRIEF, [SYS_getresgid] = BRIEF,
    [SYS_getgroups] = BRIEF, [SYS_getrlimit] = BRIEF, [SYS_sysinfo] = BRIEF,
    [SYS_getrandom] = BRIEF,
};
// clang-format on

enum kind flexsc__kind_of(uint32_t nr)
{
    return nr < NR_CALLS ? kinds[nr] : UNLISTED;
}

bool flexsc__user_lists(uint32_t nr)
{
    return flexsc__kind_of(nr) != UNLISTED;
}

int flexsc__user_parks_on(const struct flexsc__call *call)
{
    const uint32_t may_park =
        1U << ACCEPTS | 1U << POLLS | 1U << RECEIVES | 1U << READS | 1U << SENDS | 1U << SENDFILES;

    if (!(may_park & 1U << flexsc__kind_of(call->nr)))
        return -1;
    if (call->nr != SYS_poll)
        return (int)call->args[0];
    return (unsigned)call->args[1] == 1 && plausible(call->args[0])
               ? ((const struct pollfd *)call->args[0])->fd
               : -1;
}

long flexsc__attempt(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    if (!flexsc__user_lists(entry->nr))
        return ELSEWHERE;
    return (attempts[entry->nr] ?: try_as_it_is)(user, job, entry);
}

static bool take_signal(int sig)
{
    uint64_t set = SIGNAL_BIT(sig);

    return RAW(SYS_rt_sigtimedwait, &set, NULL, &(struct timespec){0}, sizeof(set)) == sig;
}

/* A write can raise a signal and still return a count, if it had moved some bytes by then. */
unsigned flexsc__take_signals(uint32_t nr, const uint64_t *args, long result, bool may_be_short)
{
    bool is_short = may_be_short && result > 0 && (size_t)result < flexsc__bytes_asked(nr, args);

    if ((result == -EPIPE || is_short) && take_signal(SIGPIPE))
        return FLEXSC_OUTCOME_SIGPIPE;
    return (result == -EFBIG || is_short) && take_signal(SIGXFSZ) ? FLEXSC_OUTCOME_SIGXFSZ : 0;
}
