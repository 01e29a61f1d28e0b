// SPDX-License-Identifier: MIT
/* Receives that hold no buffer, and calls that find no buffer or no thread. None may be lost. */
#include <flexsc.h>
#include <sys/resource.h>

#include "../support/test.h"

enum {
    SOCKETS = 40,
    BUFFER_BYTES = 64,
};

static int lent, most_to_lend = 1000, received;
static struct flexsc_event events[SOCKETS];
static int fds[SOCKETS][2];

static void *get(void *data)
{
    CHECK(data == &lent);
    if (lent >= most_to_lend)
        return NULL;
    lent++;
    return malloc(BUFFER_BYTES);
}

static void put(void *buffer, void *data)
{
    (void)data;
    lent--;
    free(buffer);
}

static void on_received(struct flexsc_event *event)
{
    char *buffer = flexsc_buffer(event);

    EQUAL(buffer != NULL, event->ret > 0);
    if (buffer) {
        CHECK(event->ret == 1 && *buffer == event - events);
        put(buffer, NULL);
        received++;
    }
}

static void post_receives(void)
{
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_recv_any(events, 0, 0), -EINVAL);
    EQUAL(flexsc_set_buffers(&(struct flexsc_buffers){BUFFER_BYTES, get, put, &lent}), 0);
    for (int i = 0; i < SOCKETS; i++) {
        if (i % 2)
            tcp_pair(fds[i]);
        else
            OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds[i]));
        events[i].handler = on_received;
        EQUAL(flexsc_recv_any(&events[i], fds[i][0], 0), 0);
    }
    EQUAL(flexsc_flush(), 0);
}

static void send_to(int first, int end)
{
    for (int i = first; i < end; i++)
        OK(write(fds[i][1], &(char){(char)i}, 1));
}

TEST(a_waiting_receive_holds_no_buffer)
{
    post_receives();
    if (environment_number("FLEXSC_PARK", 1))
        COMPARE(lent, <, SOCKETS / 8);

    send_to(2, SOCKETS);
    close(fds[0][1]);
    EQUAL(flexsc_cancel(&events[1]), 0);
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(received, SOCKETS - 2);
    CHECK(events[0].ret == 0 && events[1].cancelled);
    EQUAL(flexsc_fini(), 0);
    EQUAL(lent, 0);
}

TEST(every_buffer_comes_back_when_the_loop_ends)
{
    long executed = counter("executed");

    post_receives();
    send_to(0, SOCKETS / 2);
    EVENTUALLY(flexsc_flush() == 0 && counter("executed") > executed);
    EQUAL(flexsc_fini(), 0);
    EQUAL(lent, 0);
}

static void lend_some(struct flexsc_timer *timer)
{
    (void)timer;
    most_to_lend = 8;
}

TEST(receives_wait_out_a_lack_of_buffers)
{
    struct flexsc_timer relief = {.handler = lend_some};

    most_to_lend = 0;
    post_receives();
    send_to(0, SOCKETS);
    EQUAL(flexsc_timer_start(&relief, 20000000), 0);
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(received, SOCKETS);
}

static void allow_threads(struct flexsc_timer *timer)
{
    CHECK(flexsc_pending(&events[0]) && flexsc_pending(&events[1]));
    EQUAL(flexsc_cancel(timer->data), 0);
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){100, 100}));
}

/* On the user engine, calls on a pipe need no thread. */
TEST_KERNEL(calls_wait_out_a_lack_of_threads)
{
    struct flexsc_timer relief = {.handler = allow_threads, .data = &events[2]};
    char bytes[3] = "";
    int pipe_fds[2];

    OK(pipe(pipe_fds));
    struct flexsc_step steps[] = {
        {.nr = SYS_getpid},
        {.nr = SYS_write, .args = {pipe_fds[1], (long)"x", 1}},
        {.nr = SYS_getppid},
    };

    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 100}));
    OK(setuid(100000 + getpid()));
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_read(&events[0], pipe_fds[0], bytes, 1), 0);
    EQUAL(flexsc_chain(&events[1], steps, LENGTH(steps)), 0);
    EQUAL(flexsc_write(&events[2], pipe_fds[1], "y", 1), 0);
    EQUAL(flexsc_timer_start(&relief, 100000000), 0);
    EQUAL(flexsc_main_loop(), 0);
    CHECK(events[0].ret == 1 && bytes[0] == 'x');
    EQUAL(events[1].ret, getppid());
    CHECK(events[2].cancelled && !events[2].executed);
}
