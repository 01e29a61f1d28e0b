// SPDX-License-Identifier: MIT
/* Calls that may be on any kind of file, and so may have to wait for a disk. */
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/major.h>
#include <linux/openat2.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "engine.h"
#include "tasks.h"

enum {
    OPEN_FLAGS = O_CLOEXEC | O_NONBLOCK | O_DIRECTORY | O_NOFOLLOW | O_NOATIME | O_NOCTTY,
    /* The kernel's O_LARGEFILE. glibc defines that as 0 on x86-64, where it is implied. */
    LARGE_FILE = 0100000,
    MAX_PARTS = 1024,
};

/* Returns the bytes that a read or write asks for, or 0 if its arguments are unusual. */
static size_t plain_size(const struct flexsc_entry *entry)
{
    if (flexsc__is_at_offset(entry->nr) && (long)entry->args[3] < 0)
        return 0;
    if (flexsc__has_vector(entry->nr) && (!plausible(entry->args[1]) || entry->args[2] > MAX_PARTS))
        return 0;
    size_t size = flexsc__bytes_asked(entry->nr, args_of(entry));

    return size <= INT_MAX ? size : 0;
}

/* Returns the magic number of a regular file's file system, or 0. */
static long file_system_of(struct flexsc__user *user, int fd, const struct stat *status)
{
    struct statfs system;

    if (!S_ISREG(status->st_mode))
        return 0;
    if (!user->last_type || status->st_dev != user->last_device) {
        user->last_type = RAW_IF_ALLOWED(SYS_fstatfs, fd, &system) ? 0 : system.f_type;
        user->last_device = status->st_dev;
    }
    return user->last_type;
}

/*
 * tmpfs and overlayfs may refuse RWF_NOWAIT, so their reads are made as they are. If those turn out
 * to sleep, run_queue_warily() sends later ones elsewhere.
 */
static bool may_read_directly(struct flexsc__user *user, int fd, const struct stat *status)
{
    long type = file_system_of(user, fd, status);

    return type == TMPFS_MAGIC || type == OVERLAYFS_SUPER_MAGIC;
}

/* Only a file in memory has seals. */
static bool is_in_memory(int fd)
{
    return RAW(SYS_fcntl, fd, F_GET_SEALS) >= 0;
}

static bool is_memory_device(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev >> 8 == MEM_MAJOR;
}

/* Pipes and eventfds can be polled. An eventfd has no file type in its mode. */
static bool is_pollable(const struct stat *status)
{
    return S_ISFIFO(status->st_mode) || !(status->st_mode & S_IFMT);
}

/*
 * Returns ELSEWHERE, or SEND_BACK for a background job's call on its terminal. That has to trap,
 * because a helper blocks the signals by which the terminal would stop the job.
 */
static long leave_to_others(const struct flexsc__user *user, int fd, const struct stat *status)
{
    pid_t group = 0;

    if (user->is_carrier || !S_ISCHR(status->st_mode) || RAW(SYS_ioctl, fd, TIOCGPGRP, &group))
        return ELSEWHERE;
    return group == RAW(SYS_getpgid, 0) ? ELSEWHERE : SEND_BACK;
}

static long move_at_once(uint32_t nr, const struct flexsc_entry *entry, size_t done)
{
    struct flexsc__piece piece;
    const uint64_t *args = piece.call.args;

    flexsc__next_piece(&piece, entry->nr, args_of(entry), done);
    return RAW_IF_ALLOWED(nr, args[0], args[1], args[2], args[3], 0, RWF_NOWAIT);
}

static bool lacks_nowait(long result)
{
    return result == -EOPNOTSUPP || result == -ENOSYS;
}

static long wait_on_pollable(struct job *job, int fd, unsigned events)
{
    long verdict = flexsc__result_unless_blocking(job, fd);

    return verdict == PARK ? park_on(job, fd, events, events == EPOLLIN) : verdict;
}

/*
 * Continues a short read. On a regular file, that came to the end or to a page that is not cached.
 * On /dev/zero or /dev/urandom, it gave way to another task or to a signal of the engine's.
 */
static long read_the_rest(struct job *job, const struct flexsc_entry *entry, size_t size,
                          long result)
{
    for (; result > 0; result = move_at_once(SYS_preadv2, entry, job->done))
        if ((job->done += result) == size)
            return (long)size;
    return result == -EAGAIN ? ELSEWHERE : (long)job->done;
}

/*
 * Makes a read as one call, if its last byte is cached. Threads that share a file's position must
 * each get a contiguous range, so the read cannot be made in pieces. If an earlier page does need
 * the disk, the carrier's watchdog steps in.
 */
static long read_in_one(struct flexsc__user *user, const struct flexsc_entry *entry, size_t size,
                        const struct stat *status)
{
    int fd = (int)entry->args[0];
    long position = RAW(SYS_lseek, fd, 0, SEEK_CUR);

    if (position < 0)
        return ELSEWHERE;
    long left = status->st_size - position;
    long last = left <= 0 ? position : position + (left < (long)size ? left : (long)size) - 1;

    return flexsc__read_cached(user, fd, user->copy, 1, last) < 0 ? ELSEWHERE : make_entry(entry);
}

static long read_file(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry,
                      size_t size)
{
    int fd = (int)entry->args[0];
    struct watch *watch = watch_of(user, fd);
    bool may_share = user->is_carrier && !flexsc__is_at_offset(entry->nr);
    bool is_first = watch->is_unread;
    struct stat status;

    watch->is_unread = false;
    if (size > LONGEST_TRANSFER || user->is_wary)
        return ELSEWHERE;
    if (watch->lacks_nowait && is_in_memory(fd))
        return make_entry(entry);
    /* A first read skips this check and its three traps: a server reads most files only once. */
    if (may_share && !is_first && !RAW(SYS_fstat, fd, &status) && S_ISREG(status.st_mode))
        return read_in_one(user, entry, size, &status);
    long result = move_at_once(SYS_preadv2, entry, 0);

    watch->lacks_nowait = lacks_nowait(result);
    if (result == (long)size || (result <= 0 && result != -EAGAIN && !lacks_nowait(result)))
        return result;
    if (RAW(SYS_fstat, fd, &status))
        return result > 0 ? result : ELSEWHERE;
    watch->is_no_socket = !S_ISSOCK(status.st_mode);
    /* Undo the short read, or other threads could read before this one made the rest at home. */
    if (may_share && result > 0 && S_ISREG(status.st_mode) && result < status.st_size &&
        RAW(SYS_lseek, fd, -result, SEEK_CUR) >= 0)
        return read_in_one(user, entry, size, &status);
    if (result > 0)
        return S_ISREG(status.st_mode) || S_ISBLK(status.st_mode) || is_memory_device(&status)
                   ? read_the_rest(job, entry, size, result)
                   : result;
    if (S_ISSOCK(status.st_mode) && !flexsc__is_at_offset(entry->nr))
        return flexsc__try_receive(user, job, entry);
    if (result == -EAGAIN)
        return is_pollable(&status) ? wait_on_pollable(job, fd, EPOLLIN) : ELSEWHERE;

    return may_read_directly(user, fd, &status) ? make_entry(entry)
                                                : leave_to_others(user, fd, &status);
}

long flexsc__try_read(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    int fd = (int)entry->args[0];
    size_t size = plain_size(entry);

    if (!size)
        return ELSEWHERE;
    if (!flexsc__is_at_offset(entry->nr) && !watch_of(user, fd)->is_no_socket) {
        long result = flexsc__try_receive(user, job, entry);

        if (result != -ENOTSOCK)
            return result;
        watch_of(user, fd)->is_no_socket = true;
    }
    return read_file(user, job, entry, size);
}

static long write_pollable(struct job *job, const struct flexsc_entry *entry, size_t size)
{
    for (;;) {
        long result = move_at_once(SYS_pwritev2, entry, job->done);

        if (result == -EAGAIN)
            return wait_on_pollable(job, (int)entry->args[0], EPOLLOUT);
        if (result <= 0)
            return job->done ? (long)job->done : lacks_nowait(result) ? ELSEWHERE : result;
        if ((job->done += result) == size)
            return (long)size;
    }
}

/* A write to the page cache seldom sleeps. A carrier can risk it, since it has a watchdog. */
static bool may_write_directly(const struct flexsc__user *user, long type)
{
    return type == TMPFS_MAGIC ||
           (user->is_carrier &&
            (type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
             type == F2FS_SUPER_MAGIC || type == OVERLAYFS_SUPER_MAGIC));
}

long flexsc__try_write(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    int fd = (int)entry->args[0];
    size_t size = plain_size(entry);
    struct stat status;

    if (!size)
        return ELSEWHERE;
    if (!flexsc__is_at_offset(entry->nr)) {
        long result = flexsc__try_send(user, job, entry);

        if (result != -ENOTSOCK)
            return result;
    }
    if (RAW(SYS_fstat, fd, &status))
        return ELSEWHERE;
    if (is_pollable(&status))
        return write_pollable(job, entry, size);
    if (size <= LONGEST_TRANSFER && !user->is_wary &&
        (is_memory_device(&status) || may_write_directly(user, file_system_of(user, fd, &status))))
        return make_entry(entry);
    return leave_to_others(user, fd, &status);
}

long flexsc__read_cached(struct flexsc__user *user, int fd, void *buffer, size_t size,
                         long position)
{
    struct watch *watch = watch_of(user, fd);
    struct iovec part = {buffer, size};
    struct stat status;

    if (!watch->lacks_nowait || !is_in_memory(fd)) {
        long result = RAW_IF_ALLOWED(SYS_preadv2, fd, &part, 1, position, 0, RWF_NOWAIT);

        if (!(watch->lacks_nowait = lacks_nowait(result)))
            return result;
        if (RAW(SYS_fstat, fd, &status) || !may_read_directly(user, fd, &status))
            return result;
    }
    return position < 0 ? RAW(SYS_read, fd, buffer, size)
                        : RAW(SYS_pread64, fd, buffer, size, position);
}

static long open_if_cached(long directory, uint64_t path, unsigned flags)
{
    struct open_how how = {.flags = flags, .resolve = RESOLVE_CACHED};
    long result = RAW_IF_ALLOWED(SYS_openat2, directory, path, &how, sizeof(how));

    /* EINVAL, ENOSYS and EPERM may come from a kernel or filter that lacks the call or its flag. */
    return result == -EAGAIN || result == -EINVAL || result == -ENOSYS || result == -EPERM
               ? ELSEWHERE
               : result;
}

/*
 * Without O_NONBLOCK, an open can wait for the other end of a FIFO or for a lease. A carrier's
 * watchdog ends such a wait. A loop has no watchdog, so it tries only opens that cannot wait.
 */
long flexsc__try_open(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    const __u64 *args = entry->args + (entry->nr == SYS_openat);
    unsigned flags = args[1] & ~LARGE_FILE;
    long result = ELSEWHERE;

    if (user->is_wary || (flags & ~OPEN_FLAGS))
        return ELSEWHERE;
    if (user->is_carrier) {
        struct flexsc__call call = flexsc__call_at(user->core, job - user->jobs);

        result = flexsc__make_breakable(&call, NULL);
        result = result == FLEXSC__RESTART || result == -EINTR ? ELSEWHERE : result;
    } else if (flags & (O_NONBLOCK | O_DIRECTORY)) {
        result = open_if_cached(entry->nr == SYS_openat ? (int)entry->args[0] : AT_FDCWD, args[0],
                                flags);
    }
    if (result >= 0) {
        struct watch *watch = flexsc__renew_watch(user, (int)result);

        watch->is_no_socket = watch->is_unread = true;
    }
    return result;
}

long flexsc__try_fstat(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    long result = user->is_wary ? ELSEWHERE : make_entry(entry);

    (void)job;
    if (!result)
        watch_of(user, (int)entry->args[0])->is_regular =
            S_ISREG(((const struct stat *)entry->args[1])->st_mode);
    return result;
}

long flexsc__try_lookup(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    bool has_directory = entry->nr != SYS_stat && entry->nr != SYS_lstat && entry->nr != SYS_access;

    (void)job;
    if (user->is_wary)
        return ELSEWHERE;
    if (!user->is_carrier) {
        long fd = open_if_cached(has_directory ? (int)entry->args[0] : AT_FDCWD,
                                 entry->args[has_directory], O_PATH | O_CLOEXEC);

        if (fd == ELSEWHERE)
            return ELSEWHERE;
        if (fd >= 0)
            RAW(SYS_close, fd);
    }
    return make_entry(entry);
}

long flexsc__try_close(struct flexsc__user *user, struct job *job, struct flexsc_entry *entry)
{
    int fd = (int)entry->args[0];
    struct linger linger = {0};

    (void)job;
    if (!watch_of(user, fd)->is_no_socket)
        RAW(SYS_getsockopt, fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){sizeof(linger)});
    return user->is_wary || (linger.l_onoff && linger.l_linger) ? ELSEWHERE : make_entry(entry);
}
