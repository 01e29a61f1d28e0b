// SPDX-License-Identifier: MIT
/* Files that are cached and files that are not, on ext4 and on tmpfs: posted against trapped. */
#include <pthread.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "calls.h"
#include "samples.h"

static const long offsets[] = {0, 1, PAGE - 1, 70000, SAMPLE_BYTES - 10, SAMPLE_BYTES + 5};
static const long sizes[] = {0, 1, 2 * PAGE, 100000, 2 * SAMPLE_BYTES};
static char expected[2 * SAMPLE_BYTES], actual[2 * SAMPLE_BYTES];

static bool owner_runs_calls(void)
{
    return parking_is_on() && !core.remote;
}

static void compare_reads(const struct sample *sample, long offset, long size)
{
    int fd = sample->fd;
    long length = OK(pread(fd, expected, size, offset)), half = size / 2;
    const struct iovec iov[] = {{actual, half}, {actual + half, size - half}};
    const struct flexsc__call *ways[] = {
        CALL(read, fd, actual, size),
        CALL(readv, fd, iov, 2),
        CALL(pread64, fd, actual, size, offset),
        CALL(preadv, fd, iov, 2, offset),
    };

    for (size_t way = 0; way < LENGTH(ways); way++) {
        memset(actual, 0, length + 1);
        OK(lseek(fd, offset, SEEK_SET));
        set_cache(sample);
        EQUAL(run(ways[way]), length);
        CHECK(memcmp(actual, expected, length) == 0 && !actual[length]);
        EQUAL(lseek(fd, 0, SEEK_CUR), offset + (way < 2 ? length : 0));
    }
}

static void compare_sendfile(const struct sample *sample, long offset, long size)
{
    long length = OK(pread(sample->fd, expected, size, offset));

    for (int own_offset = 0; own_offset < 2; own_offset++) {
        struct sink sink;
        off_t at = offset;

        open_sink(&sink, own_offset);
        start_draining(&sink);
        OK(lseek(sample->fd, offset, SEEK_SET));
        set_cache(sample);
        EQUAL(run(CALL(sendfile, sink.fd, sample->fd, own_offset ? &at : NULL, size)), length);
        EQUAL(at, offset + (own_offset ? length : 0));
        EQUAL(lseek(sample->fd, 0, SEEK_CUR), offset + (own_offset ? 0 : length));
        check_sink(&sink, expected, length);
    }
}

static void for_each_range(const struct sample *sample,
                           void (*compare)(const struct sample *, long, long))
{
    for (size_t i = 0; i < LENGTH(offsets); i++)
        for (size_t j = 0; j < LENGTH(sizes); j++)
            compare(sample, offsets[i], sizes[j]);
}

static void check_reads(const struct sample *sample)
{
    for_each_range(sample, compare_reads);
}

static void check_sendfile(const struct sample *sample)
{
    for_each_range(sample, compare_sendfile);
}

TEST(reads_are_the_same_whatever_is_cached)
{
    start();
    for_each_sample(check_reads);
}

TEST(sendfile_is_the_same_whatever_is_cached)
{
    start();
    for_each_sample(check_sendfile);
}

static void check_names(const struct sample *sample)
{
    struct stat trapped, posted[3];
    struct statx wide;

    OK(stat(sample->path, &trapped));
    set_cache(sample);
    int fd = (int)run(CALL(openat, AT_FDCWD, sample->path, O_RDONLY | O_CLOEXEC));

    EQUAL(fcntl(fd, F_GETFL), fcntl(sample->fd, F_GETFL));
    EQUAL(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EQUAL(run(CALL(fstat, fd, &posted[0])), 0);
    EQUAL(run(CALL(newfstatat, fd, "", &posted[1], AT_EMPTY_PATH)), 0);
    EQUAL(run(CALL(stat, sample->path, &posted[2])), 0);
    for (size_t i = 0; i < LENGTH(posted); i++)
        CHECK(memcmp(&posted[i], &trapped, sizeof(trapped)) == 0);
    EQUAL(run(CALL(statx, AT_FDCWD, sample->path, 0, STATX_INO, &wide)), 0);
    EQUAL(wide.stx_ino, trapped.st_ino);
    EQUAL(run(CALL(close, fd)), 0);
    FAILS_WITH(fcntl(fd, F_GETFD), EBADF);
}

TEST(open_stat_and_close_are_the_same_whatever_is_cached)
{
    start();
    for_each_sample(check_names);
}

/* Yields the result, and checks whether the owner was the one to make the call. */
static long run_by(bool owner, const struct flexsc__call *call)
{
    long before = counter("executed_by_owner"), result = run(call);

    if (!core.remote && counter("executed_by_owner") - before != (owner && owner_runs_calls()))
        FAIL("call %u was%s for the owner", call->nr, owner ? "" : " not");
    return result;
}

static void check_who_runs(const struct sample *sample)
{
    bool cached = sample->cache == ALL_CACHED;
    struct stat status;
    struct sink sink;

    if (sample->cache == HALF_CACHED)
        return;
    open_sink(&sink, false);
    start_draining(&sink);
    set_cache(sample);
    int fd = (int)run_by(true, CALL(open, sample->path, O_RDONLY));

    EQUAL(run_by(true, CALL(fstat, fd, &status)), 0);
    EQUAL(run_by(cached, CALL(pread64, fd, expected, 1000, 0)), 1000);
    set_cache(sample);
    EQUAL(run_by(cached, CALL(sendfile, sink.fd, fd, NULL, 1000)), 1000);
    EQUAL(run_by(true, CALL(close, fd)), 0);
    check_sink(&sink, expected, 1000);
}

/* The user engine sees less of what is cached, and so divides the calls differently. */
TEST_KERNEL(the_owner_runs_only_what_will_not_wait)
{
    struct stat status;
    int fds[2];

    start();
    for_each_sample(check_who_runs);

    write_file("/var/tmp/cold", "x");
    /* Linux does not update an access time that is of the present tick. */
    OK(utimes("/var/tmp/cold", (struct timeval[2]){0}));
    sync();
    write_file("/proc/sys/vm/drop_caches", "2");
    int fd = (int)run_by(false, CALL(open, "/var/tmp/cold", O_RDONLY));

    /* Its access time is due, and its last close frees its blocks. */
    OK(posix_fadvise(fd, 0, 0, POSIX_FADV_WILLNEED));
    EQUAL(run_by(false, CALL(read, fd, actual, 1)), 1);
    OK(unlink("/var/tmp/cold"));
    EQUAL(run_by(false, CALL(close, fd)), 0);

    EQUAL(run_by(false, CALL(close, run_by(false, CALL(open, "/etc/passwd", O_RDWR)))), 0);
    EQUAL(run_by(false, CALL(stat, "/proc/self", &status)), 0);
    tcp_pair(fds);
    OK(setsockopt(fds[0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 1}, sizeof(struct linger)));
    EQUAL(run_by(false, CALL(close, fds[0])), 0);
    EQUAL(run_by(true, CALL(close, fds[1])), 0);
}

TEST(opening_a_fifo_holds_up_nothing_else)
{
    struct call opening;

    unlink("/tmp/fifo");
    OK(mkfifo("/tmp/fifo", 0600));
    start();
    post_blocked(&opening, CALL(open, "/tmp/fifo", O_RDONLY));
    COMPARE(run(CALL(open, "/tmp/fifo", O_WRONLY)), >=, 0);
    EQUAL(fcntl((int)await(&opening), F_GETFL) & O_NONBLOCK, 0);
}

TEST(opening_a_leased_file_holds_up_nothing_else)
{
    struct call opening;

    write_file("/tmp/leased", "x");
    int holder = (int)OK(open("/tmp/leased", O_RDONLY));

    signal(SIGIO, SIG_IGN);
    OK(fcntl(holder, F_SETLEASE, F_WRLCK));
    start();
    post_blocked(&opening, CALL(open, "/tmp/leased", O_RDONLY));
    EQUAL(run(CALL(open, "/tmp/leased", O_RDONLY | O_NONBLOCK)), -EAGAIN);
    EQUAL(run(CALL(close, holder)), 0);
    COMPARE(await(&opening), >=, 0);
    OK(unlink("/tmp/leased"));
}

static void check_full_socket(const struct sample *sample)
{
    long length = OK(pread(sample->fd, expected, SAMPLE_BYTES, 0));
    struct call call;
    struct sink sink;
    off_t at = 0;

    open_sink(&sink, true);
    set_cache(sample);
    struct link once = {.call = CALL(sendfile, sink.fd, sample->fd, &at, length),
                        .flags = FLEXSC_ENTRY_DONT_WAIT};

    run_chain(&once, 1);
    CHECK(once.result > 0 && once.result < length && at == once.result);
    run_chain(&once, 1);
    EQUAL(once.result, -EAGAIN);

    /* The rest waits, and on the kernel's engine keeps to its own files. */
    long before = at;
    int in = (int)OK(dup(sample->fd));

    post_blocked(&call, CALL(sendfile, sink.fd, in, &at, length));
    if (!on_user_engine())
        OK(dup2(STDERR_FILENO, in));
    start_draining(&sink);
    EQUAL(await(&call), length - before);
    check_sink(&sink, expected, length);
}

TEST(sendfile_waits_for_a_full_socket_unless_told_not_to)
{
    start();
    for_each_sample(check_full_socket);
}

/* Only the kernel knows when the table is full. */
TEST_KERNEL(a_table_of_descriptors_that_must_grow_does_so_on_a_thread)
{
    int listener = tcp_listener(), fd;

    start();
    tcp_connect(listener);
    for (int limit = 64; limit <= 128; limit *= 2) {
        /* While it lives, a syscall thread shares the table. */
        COMPARE(run(ON_A_THREAD), >, 0);
        /* Reading it takes a descriptor too. */
        long by_owner = counter("executed_by_owner");

        while ((fd = (int)OK(dup(0))) < limit - 1)
            continue;
        EQUAL(run(limit == 64 ? CALL(accept, listener) : CALL(open, "/", O_RDONLY)), fd + 1);
        EQUAL(counter("executed_by_owner"), by_owner);
    }
}
