// SPDX-License-Identifier: MIT
/* One thread's long call, page fault or timeout holds up no other. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>

#include "threads.h"

enum {
    PAGE = 4096,
    COLD_PAGES = 100,
    LONG_CALL_BYTES = 32 << 20,
};

static int pair[2];
static atomic_long echoes;

static void *echo(void *unused)
{
    for (char byte; read(pair[0], &byte, 1) == 1; echoes++)
        EQUAL(write(pair[0], &byte, 1), 1);
    return unused;
}

static void ask_for_ever(void)
{
    close(pair[0]);
    for (char byte = 0; write(pair[1], &byte, 1) == 1 && read(pair[1], &byte, 1) == 1;)
        usleep(1000);
}

TEST(others_run_during_a_long_call_that_never_sleeps)
{
    char *buffer = malloc(LONG_CALL_BYTES);
    int random = (int)OK(open("/dev/urandom", O_RDONLY));

    CHECK(buffer);
    use_one_core();
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    start_child(ask_for_ever);
    start_thread(echo, NULL);
    EVENTUALLY(echoes > 10);
    roam();

    long before = echoes, executed = counter("executed");

    EQUAL(read(random, buffer, LONG_CALL_BYTES), LONG_CALL_BYTES);
    COMPARE(echoes - before, >=, 4);
    COMPARE(counter("executed"), >, executed);
    free(buffer);
}

/* Each page of it is on the disk alone, and holds its own number. */
static const char *map_cold_file(int advice)
{
    int fd = (int)OK(open("/var/tmp", O_TMPFILE | O_RDWR, 0600));
    char page[PAGE];

    for (int i = 0; i < COLD_PAGES; i++)
        EQUAL(write(fd, memset(page, i, PAGE), PAGE), PAGE);
    OK(fsync(fd));
    EQUAL(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
    char *map = mmap(NULL, (size_t)COLD_PAGES * PAGE, PROT_READ, MAP_SHARED, fd, 0);

    CHECK(map != MAP_FAILED);
    OK(madvise(map, (size_t)COLD_PAGES * PAGE, advice));
    return map;
}

static void *touch_cold_pages(void *unused)
{
    const volatile char *map = map_cold_file(MADV_RANDOM);

    for (long i = 0; i < COLD_PAGES; i++) {
        COMPARE(getppid(), >, 0);
        EQUAL(map[i * PAGE], i);
    }
    map = map_cold_file(MADV_NORMAL);
    EQUAL(map[PAGE], 1);
    return unused;
}

static void fault_in_a_thread(void)
{
    run_threads(touch_cold_pages, 1);
}

TEST_KERNEL(a_fault_that_reads_the_disk_waits_at_home)
{
    with_statistics(fault_in_a_thread);
    COMPARE(statistic("evictions"), >=, COLD_PAGES);
}

static pthread_barrier_t all_mapped;

static void *touch_cold_pages_slowly(void *unused)
{
    const volatile char *map = map_cold_file(MADV_RANDOM);

    pthread_barrier_wait(&all_mapped);
    for (long i = 0; i < COLD_PAGES; i++) {
        OK(usleep(3000));
        EQUAL(map[i * PAGE], i);
    }
    return unused;
}

static void fault_in_a_crowd(void)
{
    use_one_core();
    pthread_barrier_init(&all_mapped, NULL, 4);
    run_threads(touch_cold_pages_slowly, 4);
}

/* No kernel reports the faults, so the carriers count them afterwards. */
TEST_USER(carriers_that_wait_for_the_disk_send_their_threads_home)
{
    with_statistics(fault_in_a_crowd);
    COMPARE(statistic("trips_home"), >=, 4 * 4);
}

static void *send_cold_pages(void *unused)
{
    const char *map = map_cold_file(MADV_RANDOM);
    char received[3 * PAGE];

    tcp_pair(pair);
    for (long i = 0; i + 3 <= COLD_PAGES; i += 3) {
        /* Every other send has begun when it meets the first missing page. */
        if (i % 2)
            EQUAL(*(const volatile char *)&map[i * PAGE], i);
        EQUAL(send(pair[0], &map[i * PAGE], sizeof(received), MSG_DONTWAIT), sizeof(received));
        EQUAL(recv(pair[1], received, sizeof(received), MSG_WAITALL), sizeof(received));
        EQUAL(memcmp(received, &map[i * PAGE], sizeof(received)), 0);
    }
    return unused;
}

TEST(a_send_from_a_mapping_that_is_on_the_disk_is_whole)
{
    run_threads(send_cold_pages, 1);
}

static long ms_now(void)
{
    struct timespec now;

    OK(clock_gettime(CLOCK_MONOTONIC, &now));
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *poll_with_timeouts(void *unused)
{
    int ends[2], epoll = (int)OK(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN};

    tcp_pair(ends);
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event));
    struct pollfd polled = {ends[0], POLLIN, POLLERR};
    long began = ms_now();

    EQUAL(poll(&polled, 1, 30), 0);
    EQUAL(polled.revents, 0);
    EQUAL(epoll_wait(epoll, &event, 1, 30), 0);
    COMPARE(ms_now() - began, >=, 60);

    EQUAL(write(ends[1], "x", 1), 1);
    EQUAL(poll(&polled, 1, 100000), 1);
    EQUAL(polled.revents, POLLIN);
    EQUAL(epoll_wait(epoll, &event, 1, 100000), 1);
    return unused;
}

TEST(a_poll_with_a_timeout_parks_and_never_ends_early)
{
    long parked = counter("parked");

    run_threads(poll_with_timeouts, 20);
    if (environment_number("FLEXSC_PARK", 1))
        COMPARE(counter("parked") - parked, >=, 10);
}

static int old_pipe[2], lowat_pair[2];

static void *read_from_the_old_file(void *unused)
{
    char byte = 0;

    EQUAL(read(old_pipe[0], &byte, 1), 1);
    EQUAL(byte, 'o');
    return unused;
}

static void *receive_up_to_the_mark(void *unused)
{
    char bytes[4];

    roam();
    EQUAL(recv(lowat_pair[0], bytes, sizeof(bytes), 0), sizeof(bytes));
    return unused;
}

TEST(a_wait_keeps_its_file_and_its_bytes_when_the_carriers_close)
{
    for (int on_sockets = 0; on_sockets < 2; on_sockets++) {
        int new_pipe[2];

        OK(on_sockets ? socketpair(AF_UNIX, SOCK_STREAM, 0, old_pipe) : pipe(old_pipe));
        OK(pipe(new_pipe));
        EQUAL(write(new_pipe[1], "n", 1), 1);
        OK(socketpair(AF_UNIX, SOCK_STREAM, 0, lowat_pair));
        OK(setsockopt(lowat_pair[0], SOL_SOCKET, SO_RCVLOWAT, &(int){4}, sizeof(int)));
        EQUAL(write(lowat_pair[1], "ab", 2), 2);
        pthread_t reader = start_blocked(read_from_the_old_file, NULL);
        pthread_t receiver = start_thread(receive_up_to_the_mark, NULL);

        usleep(100000);
        OK(dup2(new_pipe[0], old_pipe[0]));
        /* The carriers close after a fifth of this. */
        sleep(1);
        EQUAL(write(old_pipe[1], "o", 1), 1);
        EQUAL(write(lowat_pair[1], "cd", 2), 2);
        join_thread(reader);
        join_thread(receiver);
        await_carriers();
    }
}
