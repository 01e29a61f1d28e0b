// SPDX-License-Identifier: MIT
/* What an engine must get right by itself: what waits, what it presumes, and its own resources. */
#include <flexsc.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "../support/test.h"

enum {
    MS = 1000000,
    LARGE = 4 << 20,
    NOBODY = 65534,
};

static struct flexsc_event event, other;
static int fds[2];
static char bytes[64];
static const struct timespec moment = {0, MS};

static long await(struct flexsc_event *awaited)
{
    while (flexsc_pending(awaited))
        COMPARE(flexsc_run_once(), >=, 0);
    return awaited->ret;
}

/* The loop has to go on while `event` waits. */
static void check_it_waits(void)
{
    for (int i = 0; i < 3; i++) {
        EQUAL(flexsc_syscall(&other, SYS_nanosleep, (long)&moment, 0, 0, 0, 0, 0), 0);
        EQUAL(await(&other), 0);
    }
    CHECK(flexsc_pending(&event));
}

static void check_it_waits_and_cancel(int posted)
{
    EQUAL(posted, 0);
    check_it_waits();
    EQUAL(flexsc_cancel(&event), 0);
    CHECK(await(&event) == -EINTR && event.cancelled);
}

static void *sleep_for_ever(void *unused)
{
    while (pause())
        continue;
    return unused;
}

TEST(calls_that_sleep_hold_up_nothing_and_can_be_cancelled)
{
    struct pollfd polled[2] = {{.events = POLLIN}, {.events = POLLIN}};
    int listener = tcp_listener();
    pthread_t thread;

    unlink("/tmp/fifo");
    OK(mkfifo("/tmp/fifo", 0600));
    tcp_pair(fds);
    polled[0].fd = polled[1].fd = fds[0];
    EQUAL(flexsc_init(), 0);
    check_it_waits_and_cancel(flexsc_open(&event, "/tmp/fifo", O_RDONLY, 0));
    /* libc sets handlers for its own signals now, and needs them for setgid(). */
    EQUAL(pthread_create(&thread, NULL, sleep_for_ever, NULL), 0);
    check_it_waits_and_cancel(flexsc_recv(&event, fds[0], bytes, 2, MSG_WAITALL));
    OK(setgid(getgid()));
    check_it_waits_and_cancel(flexsc_syscall(&event, SYS_poll, (long)polled, 2, -1, 0, 0, 0));
    check_it_waits_and_cancel(flexsc_accept(&event, listener, NULL, NULL));
    EQUAL(flexsc_open(&event, "/tmp/fifo", O_RDONLY, 0), 0);
    check_it_waits();
    EQUAL(flexsc_fini(), 0);
}

TEST(connects_that_wait_take_no_threads)
{
    static struct flexsc_event events[20];
    struct sockaddr_in address;
    int listener = tcp_listener();

    OK(listen(listener, 0));
    OK(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    tcp_connect(listener);
    EQUAL(flexsc_init(), 0);
    long parked = counter("parked");

    for (size_t i = 0; i < LENGTH(events); i++)
        EQUAL(flexsc_connect(&events[i], (int)OK(socket(AF_INET, SOCK_STREAM, 0)),
                             (struct sockaddr *)&address, sizeof(address)),
              0);
    if (environment_number("FLEXSC_PARK", 1))
        EVENTUALLY(flexsc_flush() == 0 && counter("parked") - parked >= (long)LENGTH(events));
    OK(close(listener));
    for (size_t i = 0; i < LENGTH(events); i++)
        EQUAL(await(&events[i]), -ECONNREFUSED);
}

static int large_file;

static void receive_the_file(void)
{
    static char received[LARGE], expected[LARGE];

    EQUAL(recv(fds[1], received, LARGE, MSG_WAITALL), LARGE);
    EQUAL(pread(large_file, expected, LARGE, 0), LARGE);
    EQUAL(memcmp(received, expected, LARGE), 0);
}

TEST(a_sendfile_waits_for_room_and_for_the_disk_and_leaves_the_socket_blocking)
{
    large_file = (int)OK(open("/var/tmp", O_TMPFILE | O_RDWR, 0600));
    for (int i = 0; i < LARGE / (int)sizeof(i); i += 1024)
        EQUAL(pwrite(large_file, &i, sizeof(i), LARGE - sizeof(i) * (i + 1)), sizeof(i));
    EQUAL(flexsc_init(), 0);
    for (int is_cold = 0; is_cold < 2; is_cold++) {
        off_t offset = 0;

        tcp_pair(fds);
        OK(setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &(int){1 << 16}, sizeof(int)));
        if (is_cold)
            CHECK(!fsync(large_file) && !posix_fadvise(large_file, 0, 0, POSIX_FADV_DONTNEED));
        EQUAL(flexsc_sendfile(&event, fds[0], large_file, &offset, LARGE), 0);
        check_it_waits();
        CHECK(!(fcntl(fds[0], F_GETFL) & O_NONBLOCK));
        pid_t reader = start_child(receive_the_file);

        EQUAL(await(&event), LARGE);
        EQUAL(reap_child(reader), 0);
    }
}

TEST(a_write_to_a_pipe_that_fills_goes_out_whole)
{
    large_file = (int)OK(memfd_create("zeroes", 0));
    OK(ftruncate(large_file, LARGE));
    void *zeroes = (void *)OK(mmap(NULL, LARGE, PROT_READ, MAP_SHARED, large_file, 0));

    OK(pipe(fds));
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_write(&event, fds[1], zeroes, LARGE), 0);
    for (long left = LARGE; left; left -= await(&other)) {
        static char sink[1 << 16];

        CHECK(flexsc_pending(&event) || event.ret == LARGE);
        EQUAL(flexsc_read(&other, fds[0], sink, sizeof(sink)), 0);
    }
    EQUAL(await(&event), LARGE);
}

static void cancel_other(struct flexsc_event *unused)
{
    (void)unused;
    EQUAL(flexsc_cancel(&other), 0);
}

static void post_a_chain(struct flexsc_event *done)
{
    static struct flexsc_step steps[] = {{.nr = SYS_getpid}, {.nr = SYS_getppid}};

    done->handler = NULL;
    EQUAL(flexsc_chain(done, steps, LENGTH(steps)), 0);
}

TEST_USER(a_late_cancellation_hits_no_other_call)
{
    struct flexsc_event canceller = {.handler = cancel_other};

    tcp_pair(fds);
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_recv(&event, fds[0], bytes, 1, 0), 0);
    EQUAL(flexsc_flush(), 0);
    other.handler = post_a_chain;
    EQUAL(flexsc_syscall(&canceller, SYS_getpid, 0, 0, 0, 0, 0, 0), 0);
    EQUAL(flexsc_syscall(&other, SYS_getpid, 0, 0, 0, 0, 0, 0), 0);
    EQUAL(flexsc_flush(), 0);
    EQUAL(await(&other), getppid());
    check_it_waits();
}

static void receive_one(void)
{
    EQUAL(flexsc_recv(&event, fds[0], bytes, sizeof(bytes), 0), 0);
    EQUAL(flexsc_flush(), 0);
    EQUAL(write(fds[1], "x", 1), 1);
    EQUAL(await(&event), 1);
}

/* The next receive on it will be presumed to wait. */
static void earn_trust(void)
{
    long presumed = counter("presumed");

    flexsc_fini();
    EQUAL(flexsc_init(), 0);
    tcp_pair(fds);
    while (counter("presumed") == presumed)
        receive_one();
}

TEST_USER(a_wrong_presumption_changes_no_result)
{
    long misled = counter("misled");
    int replacement[2];

    earn_trust();
    OK(fcntl(fds[0], F_SETFL, O_NONBLOCK));
    EQUAL(flexsc_recv(&event, fds[0], bytes, sizeof(bytes), 0), 0);
    EQUAL(await(&event), -EAGAIN);

    earn_trust();
    tcp_pair(replacement);
    OK(dup2(replacement[0], fds[0]));
    fds[1] = replacement[1];
    receive_one();

    earn_trust();
    OK(close(fds[0]));
    EQUAL(flexsc_recv(&event, fds[0], bytes, sizeof(bytes), 0), 0);
    EQUAL(await(&event), -EBADF);
    EQUAL(counter("misled") - misled, 3);

    earn_trust();
    OK(setsockopt(fds[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000},
                  sizeof(struct timeval)));
    EQUAL(flexsc_recv(&event, fds[0], bytes, sizeof(bytes), 0), 0);
    EQUAL(await(&event), -EAGAIN);
}

static void check_none_is_inherited(void)
{
    COMPARE(highest_descriptor(), <, 64);
}

TEST_USER(the_program_may_close_or_replace_the_engines_descriptors)
{
    int own_epoll = (int)OK(epoll_create1(0)), file = (int)OK(memfd_create("stray", 0));
    struct epoll_event edge = {.events = EPOLLOUT | EPOLLET};

    tcp_pair(fds);
    OK(epoll_ctl(own_epoll, EPOLL_CTL_ADD, fds[1], &edge));
    EQUAL(flexsc_init(), 0);
    receive_one();
    in_child(check_none_is_inherited);
    for (int way = 0; way < 4; way++) {
        EQUAL(flexsc_recv(&event, fds[0], bytes, sizeof(bytes), 0), 0);
        check_it_waits();
        int highest = highest_descriptor();

        COMPARE(highest, >=, 64);
        if (way == 0)
            OK(close_range(64, ~0U, 0));
        for (int fd = highest - 8; way == 1 && fd <= highest; fd++)
            OK(dup2(own_epoll, fd));
        for (int fd = highest - 16; way == 2 && fd <= highest; fd++)
            OK(dup2(file, fd));
        check_it_waits();
        EQUAL(write(fds[1], "x", 1), 1);
        EQUAL(await(&event), 1);
    }
    EQUAL(epoll_wait(own_epoll, &edge, 1, 0), 1);
    EQUAL(lseek(file, 0, SEEK_END), 0);
    /* The loop must not close what has taken the place of its own. */
    int highest = highest_descriptor();

    for (int fd = highest - 32; fd <= highest; fd++)
        OK(dup2(file, fd));
    EQUAL(flexsc_fini(), 0);
    for (int fd = highest - 32; fd <= highest; fd++)
        OK(close(fd));
}

TEST_USER(with_no_descriptor_to_spare_calls_still_wait)
{
    tcp_pair(fds);
    EQUAL(flexsc_init(), 0);
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}));
    receive_one();
}

TEST(a_call_on_another_thread_has_the_rights_of_the_moment)
{
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_open(&event, "/etc/shadow", O_RDONLY, 0), 0);
    COMPARE(await(&event), >=, 0);
    OK(syscall(SYS_setresuid, NOBODY, NOBODY, NOBODY));
    EQUAL(flexsc_open(&event, "/etc/shadow", O_RDONLY, 0), 0);
    EQUAL(await(&event), -EACCES);
}

static void allow_threads(struct flexsc_timer *timer)
{
    CHECK(flexsc_pending(timer->data));
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){100, 100}));
}

TEST_USER(a_call_that_needs_a_helper_waits_out_a_lack_of_threads)
{
    struct flexsc_timer relief = {.handler = allow_threads, .data = &event};

    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 100}));
    EQUAL(flexsc_init(), 0);
    OK(setuid(100000 + getpid()));
    EQUAL(flexsc_syscall(&event, SYS_nanosleep, (long)&moment, 0, 0, 0, 0, 0), 0);
    EQUAL(flexsc_timer_start(&relief, 50L * MS), 0);
    EQUAL(flexsc_main_loop(), 0);
    CHECK(event.executed && event.ret == 0);
}

TEST(posting_is_worth_it_only_while_batches_are_large)
{
    CHECK(!flexsc_worth_posting(1, 0));
    OK(setenv("FLEXSC_MIN_BATCH", "8", 1));
    OK(setenv("FLEXSC_STATS", "/tmp/stats", 1));
    write_file("/tmp/stats", "");
    EQUAL(flexsc_init(), 0);
    for (int i = 0; i < 5000; i++)
        CHECK(!flexsc_worth_posting(1 + i % 3, 0));
    EVENTUALLY(!flexsc_worth_posting(1, 0) && strstr(read_file("/tmp/stats"), "\"light_load\""));
    EVENTUALLY(flexsc_worth_posting(64, 0) && !strstr(read_file("/tmp/stats"), "\"light_load\""));
    while (flexsc_worth_posting(1, 0))
        continue;
    EQUAL(flexsc_close(&event, -1), 0);
    EQUAL(await(&event), -EBADF);
}

TEST_USER(the_end_of_a_file_that_once_had_the_number_cuts_no_send_short)
{
    static char large[LARGE];
    int next[2];

    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, next));
    EQUAL(flexsc_init(), 0);
    receive_one();
    OK(dup(fds[0]));
    OK(dup2(next[0], fds[0]));
    EQUAL(flexsc_send(&event, fds[0], large, LARGE, 0), 0);
    check_it_waits();
    OK(close(fds[1]));
    check_it_waits();
    EQUAL(flexsc_recv(&other, next[1], large, LARGE, MSG_WAITALL), 0);
    EQUAL(await(&event), LARGE);
    EQUAL(await(&other), LARGE);
}

static void compete_for_the_core(void)
{
    for (;;)
        usleep(100);
}

TEST_USER(a_read_of_a_memory_device_is_whole_although_another_task_wants_the_core)
{
    static char zeroes[128 << 10];
    int device = (int)OK(open("/dev/zero", O_RDONLY));
    cpu_set_t one = {0};

    CPU_SET(sched_getcpu(), &one);
    OK(sched_setaffinity(0, sizeof(one), &one));
    pid_t rival = start_child(compete_for_the_core);
    int whole = 0;

    EQUAL(flexsc_init(), 0);
    for (int i = 0; i < 5000; i++)
        whole +=
            !flexsc_read(&event, device, zeroes, sizeof(zeroes)) && await(&event) == sizeof(zeroes);
    OK(kill(rival, SIGKILL));
    reap_child(rival);
    EQUAL(whole, 5000);
}

TEST_USER(a_sendfile_that_fits_the_socket_does_not_wait_for_the_peer)
{
    int file = (int)OK(memfd_create("zeroes", 0)), size = 0;

    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    OK(setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &(int){100000}, sizeof(int)));
    OK(getsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &size, &(socklen_t){sizeof(size)}));
    size -= size / 10;
    OK(ftruncate(file, size));
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_sendfile(&event, fds[0], file, NULL, size), 0);
    EQUAL(await(&event), size);
}

TEST_USER(a_small_sendfile_is_not_misled_by_what_a_number_once_meant)
{
    int file = (int)OK(memfd_create("source", 0)), ends[2];
    struct stat status;

    OK(ftruncate(file, 100));
    OK(pipe2(ends, O_NONBLOCK));
    earn_trust();
    OK(dup2((int)OK(memfd_create("target", 0)), fds[0]));
    EQUAL(flexsc_sendfile(&event, fds[0], file, NULL, 100), 0);
    EQUAL(await(&event), 100);

    tcp_pair(fds);
    EQUAL(flexsc_fstat(&event, file, &status), 0);
    EQUAL(await(&event), 0);
    OK(dup2(ends[0], file));
    EQUAL(write(ends[1], "x", 1), 1);
    EQUAL(flexsc_sendfile(&event, fds[0], file, NULL, 100), 0);
    EQUAL(await(&event), -EINVAL);
    EQUAL(read(file, bytes, sizeof(bytes)), 1);
}

TEST_USER(a_close_that_lingers_ends_no_wait_on_the_next_file_with_its_number)
{
    static char large[LARGE];
    struct flexsc_event closing = {0};
    int next[2];

    tcp_pair(fds);
    tcp_pair(next);
    EQUAL(flexsc_init(), 0);
    OK(send(fds[0], large, LARGE, MSG_DONTWAIT));
    OK(setsockopt(fds[0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 60}, sizeof(struct linger)));
    EQUAL(flexsc_close(&closing, fds[0]), 0);
    EVENTUALLY(flexsc_flush() == 0 && fcntl(fds[0], F_GETFD) < 0);
    OK(dup2(next[0], fds[0]));
    EQUAL(flexsc_recv(&event, fds[0], bytes, sizeof(bytes), 0), 0);
    check_it_waits();
    while (OK(read(fds[1], large, LARGE)))
        continue;
    EQUAL(await(&closing), 0);
    check_it_waits();
    EQUAL(write(next[1], "x", 1), 1);
    EQUAL(await(&event), 1);
}

TEST_USER(a_receive_on_a_closed_socket_takes_nothing_from_the_next_connection)
{
    int listener = tcp_listener(), client = tcp_connect(listener);

    earn_trust();
    EQUAL(write(client, "x", 1), 1);
    EQUAL(flexsc_recv(&event, fds[0], bytes, sizeof(bytes), 0), 0);
    EQUAL(flexsc_flush(), 0);
    while (OK(dup(listener)) < fds[0])
        continue;
    OK(close(fds[0]));
    EQUAL(flexsc_accept(&other, listener, NULL, NULL), 0);
    EQUAL(await(&other), fds[0]);
    EQUAL(await(&event), -EBADF);
}
