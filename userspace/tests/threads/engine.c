// SPDX-License-Identifier: MIT
/* What the user engine has to do for itself, since no kernel helps it. */
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "threads.h"

enum {
    LARGE = 8 << 20,
    FEW_DESCRIPTORS = 64,
};

static int pair[2], stuck_pipe[2];
static atomic_long turns, finished, began;

static void *keep_calling(void *unused)
{
    for (; !finished; turns++)
        COMPARE(getppid(), >, 0);
    return unused;
}

/* It never returns if `stick` holds up the other thread, which shares its carrier. */
static void check_others_go_on(void *(*stick)(void *), void (*release)(void))
{
    use_one_core();
    pthread_t busy = start_thread(keep_calling, NULL), stuck = start_thread(stick, NULL);

    EVENTUALLY(began);
    for (int i = 0; i < 20; i++) {
        long before = turns;

        usleep(5000);
        EVENTUALLY(turns > before);
    }
    EQUAL(began, 1);
    release();
    join_thread(stuck);
    finished = 1;
    join_thread(busy);
    await_carriers();
}

static void *open_the_fifo(void *unused)
{
    roam();
    began++;
    OK(open("/tmp/fifo", O_RDONLY));
    began++;
    return unused;
}

static void open_its_other_end(void)
{
    OK(open("/tmp/fifo", O_WRONLY));
}

TEST(an_open_that_waits_holds_up_no_other_thread)
{
    unlink("/tmp/fifo");
    OK(mkfifo("/tmp/fifo", 0600));
    check_others_go_on(open_the_fifo, open_its_other_end);
}

/* Linux holds the pipe's lock while this waits for the socket, and no signal ends a wait for that.
 */
static void lock_the_pipe(void)
{
    EQUAL(splice(pair[0], NULL, stuck_pipe[1], NULL, 1, 0), 1);
}

static void *read_the_locked_pipe(void *unused)
{
    roam();
    began++;
    EQUAL(read(stuck_pipe[0], &(char){0}, 1), 1);
    began++;
    return unused;
}

static void unlock_the_pipe(void)
{
    EQUAL(write(pair[1], "x", 1), 1);
}

TEST_USER(a_sleep_that_no_signal_ends_holds_up_no_other_thread)
{
    char path[64];

    tcp_pair(pair);
    OK(pipe(stuck_pipe));
    snprintf(path, sizeof(path), "/proc/%d/status", start_child(lock_the_pipe));
    EVENTUALLY(strstr(read_file(path), "State:\tS"));
    check_others_go_on(read_the_locked_pipe, unlock_the_pipe);
}

static char *large;

static void *write_it_all(void *unused)
{
    struct iovec parts[] = {
        {large, 1000}, {large + 1000, LARGE / 2}, {large + 1000 + LARGE / 2, LARGE / 2 - 1000}};

    EQUAL(writev(pair[0], parts, LENGTH(parts)), LARGE);
    return unused;
}

TEST(a_write_that_is_half_done_outlasts_the_carriers)
{
    char *received = malloc(LARGE);

    CHECK(received && (large = malloc(LARGE)));
    for (long i = 0; i < LARGE; i++)
        large[i] = (char)(i % 251);
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    pthread_t writer = start_blocked(write_it_all, NULL);

    /* The carriers close after half of this. */
    usleep(400000);
    EQUAL(recv(pair[1], received, LARGE, MSG_WAITALL), LARGE);
    join_thread(writer);
    EQUAL(memcmp(received, large, LARGE), 0);
    free(received);
}

static void *wait_for_the_end(void *polls)
{
    if (polls)
        EQUAL(poll(&(struct pollfd){pair[0], POLLIN, 0}, 1, -1), 1);
    else
        EQUAL(read(pair[0], &(char){0}, 1), 0);
    return NULL;
}

TEST(a_socket_that_is_shut_down_and_closed_ends_the_waits_on_it)
{
    for (long polls = 0; polls < 2; polls++) {
        tcp_pair(pair);
        pthread_t waiter = start_blocked(wait_for_the_end, (void *)polls);

        OK(shutdown(pair[0], SHUT_RDWR));
        OK(close(pair[0]));
        join_thread(waiter);
    }
}

static void *echo(void *unused)
{
    for (char byte; OK(read(pair[0], &byte, 1));)
        EQUAL(write(pair[0], &byte, 1), 1);
    return unused;
}

static void ask(int times)
{
    for (char byte = 0; times--;)
        CHECK(write(pair[1], &byte, 1) == 1 && read(pair[1], &byte, 1) == 1);
}

TEST_USER(the_program_may_close_or_replace_the_engines_descriptors)
{
    int stray_file = (int)OK(memfd_create("stray", 0));
    tcp_pair(pair);
    pthread_t server = start_blocked(echo, NULL);
    int last = pair[0] > pair[1] ? pair[0] : pair[1];

    for (int way = 0; way < 4; way++) {
        long parked = counter("parked");

        EVENTUALLY((ask(10), counter("parked") > parked && highest_descriptor() > last));
        if (way == 0)
            OK(close_range(last + 1, ~0U, 0));
        else if (way == 1)
            OK(close(highest_descriptor()));
        else
            for (int fd = highest_descriptor(), count = 0; count < 16; count++)
                OK(dup2(stray_file, fd - count));
    }
    ask(10);
    OK(shutdown(pair[1], SHUT_WR));
    join_thread(server);
    EQUAL(lseek(stray_file, 0, SEEK_END), 0);
}

static void check_none_is_inherited(void)
{
    COMPARE(highest_descriptor(), <, FEW_DESCRIPTORS);
}

TEST_USER(the_engines_descriptors_give_way_to_the_program_and_stay_out_of_its_children)
{
    /* The file of statistics is opened now, and so gets a number beyond the limit. */
    finished = 1;
    run_threads(keep_calling, 1);
    roam();
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){2 * FEW_DESCRIPTORS, 2 * FEW_DESCRIPTORS}));
    tcp_pair(pair);
    start_blocked(echo, NULL);
    /* Carriers that have been idle take their descriptors with them. */
    EVENTUALLY((ask(1), highest_descriptor() > FEW_DESCRIPTORS));
    in_child(check_none_is_inherited);

    int last = 0;

    roam();
    for (int fd; (fd = dup(0)) >= 0;)
        last = fd;
    EQUAL(last, 2 * FEW_DESCRIPTORS - 1);
    ask(1);
}

enum {
    RECORD_WORDS = 2500,
    RECORDS = 2000,
};

static int records;

static void *read_records(void *unused)
{
    int record[RECORD_WORDS];

    for (long got; (got = OK(read(records, record, sizeof(record)))); turns++) {
        EQUAL(got, sizeof(record));
        EQUAL(record[0], record[RECORD_WORDS - 1]);
    }
    return unused;
}

TEST_USER(threads_that_share_a_position_each_read_one_stretch_of_a_cold_file)
{
    int record[RECORD_WORDS] = {0};

    records = (int)OK(open("/var/tmp", O_TMPFILE | O_RDWR, 0600));
    for (int i = 0; i < RECORDS; i++) {
        record[0] = record[RECORD_WORDS - 1] = i;
        EQUAL(write(records, record, sizeof(record)), sizeof(record));
    }
    CHECK(!fsync(records) && !posix_fadvise(records, 0, 0, POSIX_FADV_DONTNEED));
    OK(lseek(records, 0, SEEK_SET));
    run_threads(read_records, 16);
    EQUAL(turns, RECORDS);
}
