// SPDX-License-Identifier: MIT
/* More calls than entries, and calls without an event at the loop's end. None may hang or be lost.
 */
#include <flexsc.h>

#include "../support/test.h"

#define MAX_PAGES "/proc/sys/kernel/flexsc_max_pages"

enum {
    READERS = 150,
    WRITES = 2000
};

static struct flexsc_event readers[READERS];
static char bytes[READERS];
static int fds[2], file;

static void post_readers(void)
{
    tcp_pair(fds);
    EQUAL(flexsc_init_with(&(struct flexsc_config){.pages = 1}), 0);
    for (int i = 0; i < READERS; i++)
        EQUAL(flexsc_read(&readers[i], fds[0], &bytes[i], 1), 0);
}

TEST(entries_grow_for_the_call_that_ends_the_waits)
{
    char text[READERS];

    post_readers();
    memset(text, 'x', sizeof(text));
    EQUAL(flexsc_write(NULL, fds[1], text, sizeof(text)), 0);
    EQUAL(flexsc_main_loop(), 0);
    CHECK(memcmp(bytes, text, sizeof(text)) == 0);
    EQUAL(flexsc_fini(), 0);
}

static void fail_the_backlog(void)
{
    int failed = 0;

    post_readers();
    while (flexsc_pending(&readers[READERS - 1]))
        EQUAL(flexsc_run_once(), 1);
    for (int i = 0; i < READERS; i++)
        failed += !flexsc_pending(&readers[i]) && readers[i].ret == -ENOBUFS;
    EQUAL(failed, READERS - 128);
    CHECK(!readers[READERS - 1].executed);

    /* This one has no handler to tell. It is kept, and runs once there is room. */
    EQUAL(flexsc_write(NULL, fds[1], "x", 1), 0);
    EQUAL(flexsc_main_loop(), -ENOBUFS);
    EQUAL(flexsc_cancel_fd(fds[0]), 128);
    EQUAL(flexsc_main_loop(), 0);
    /* A reader may get the byte before its cancellation reaches it. */
    CHECK(memchr(bytes, 'x', sizeof(bytes)) || recv(fds[0], bytes, 1, 0) == 1);
}

/* Only our kernel has a limit that a test can lower. */
TEST_KERNEL(at_the_limit_of_pages_calls_fail)
{
    with_sysctl(MAX_PAGES, "2", fail_the_backlog);
}

static void cancel_in_the_backlog(void)
{
    post_readers();
    EQUAL(flexsc_flush(), 0);
    EQUAL(flexsc_cancel(&readers[READERS - 1]), 0);
    EQUAL(flexsc_cancel_after(&readers[READERS - 2], 0), 0);
    while (flexsc_pending(&readers[READERS - 2]))
        EQUAL(flexsc_run_once(), 1);
    CHECK(readers[READERS - 1].ret == -EINTR && !readers[READERS - 1].executed);
    CHECK(readers[READERS - 2].ret == -ETIMEDOUT && !readers[READERS - 2].executed);
    EQUAL(flexsc_cancel_fd(fds[0]), READERS - 2);
    EQUAL(flexsc_main_loop(), 0);
    for (int i = 0; i < READERS; i++)
        CHECK(readers[i].cancelled);

    /* On other cores, all may have been cancelled before any began. The loop still works. */
    EQUAL(flexsc_write(&readers[0], fds[1], "x", 1), 0);
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(readers[0].ret, 1);
}

TEST_KERNEL(calls_that_have_no_entry_yet_can_be_cancelled)
{
    with_sysctl(MAX_PAGES, "1", cancel_in_the_backlog);
}

static int handled;

static void count(struct flexsc_event *event)
{
    (void)event;
    handled++;
}

static void post_writes(void)
{
    file = (int)OK(open("/tmp/last-words", O_RDWR | O_CREAT | O_TRUNC, 0600));
    for (int i = 0; i < WRITES; i++)
        EQUAL(flexsc_pwrite(NULL, file, "x", 1, i), 0);
}

static void check_writes(void)
{
    EQUAL(strspn(read_file("/tmp/last-words"), "x"), WRITES);
}

static void write_and_stop(struct flexsc_timer *timer)
{
    EQUAL(flexsc_fsync(timer->data, -1), 0);
    post_writes();
    flexsc_stop();
}

static void stop_with_a_backlog(void)
{
    struct flexsc_event other = {.handler = count};
    struct flexsc_timer timer = {.handler = write_and_stop, .data = &other};

    EQUAL(flexsc_init_with(&(struct flexsc_config){.pages = 1}), 0);
    EQUAL(flexsc_timer_start(&timer, 0), 0);
    EQUAL(flexsc_main_loop(), 0);
    check_writes();

    /* A stopped loop runs no handler, and loses none. */
    CHECK(!handled && flexsc_pending(&other));
    EQUAL(flexsc_main_loop(), 0);
    CHECK(handled == 1 && other.ret == -EBADF);
}

TEST(a_loop_that_is_stopped_makes_its_calls_without_events)
{
    in_child(stop_with_a_backlog);
    if (!on_user_engine())
        with_sysctl(MAX_PAGES, "1", stop_with_a_backlog);
}

TEST(so_does_one_that_is_ended)
{
    post_readers();
    post_writes();
    EQUAL(flexsc_fini(), 0);
    check_writes();
}

TEST(and_it_says_if_it_had_to_cancel_one)
{
    tcp_pair(fds);
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_read(NULL, fds[0], bytes, 1), 0);
    EQUAL(flexsc_close(NULL, -1), 0);
    EQUAL(flexsc_fini(), -ETIMEDOUT);
    EQUAL(flexsc_fini(), -ENXIO);
}
