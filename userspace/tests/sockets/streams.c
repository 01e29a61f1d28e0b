// SPDX-License-Identifier: MIT
/* One connection: its bytes, its end and its errors. */
#include <dlfcn.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/time.h>

#include "raw.h"
#include "sockets.h"

enum {
    LARGE = 160 * ROOM + 17
};

static struct pair pair;
static char large[LARGE], byte;
static volatile sig_atomic_t signals;

static void count_signal(int number)
{
    (void)number;
    signals++;
}

static void fail_to_receive(void)
{
    for (int i = 0; i < 1000; i++)
        FAILS_WITH(recv(pair.ours, &byte, 1, MSG_DONTWAIT), EAGAIN);
}

TEST(a_receive_that_keeps_failing_makes_no_trap_until_data_comes)
{
    pair = new_pair();
    fail_to_receive();
    EQUAL(traps_in(fail_to_receive), 0);
    send_text(pair.peer, "x");
    EVENTUALLY(recv(pair.ours, &byte, 1, MSG_DONTWAIT) == 1);
}

static void read_and_reply(void)
{
    expect_text(pair.ours, "ping");
    send_text(pair.ours, "po");
    send_text(pair.ours, "ng");
}

TEST(a_request_and_its_reply_make_no_trap)
{
    /* A loan that lies unused for some milliseconds is taken back, as on a busy host. */
    for (long traps = 1; traps;) {
        pair = new_pair();
        send_text(pair.peer, "ping");
        await_events(pair.ours, POLLIN);
        write_file("/proc/testbed/traps", "1");
        long before = traps_of(SYS_write);

        borrow(pair.ours);
        read_and_reply();
        traps = traps_of(SYS_write) - before;
        expect_text(pair.peer, "pong");
    }
}

TEST(calls_that_go_round_the_library_share_the_stream)
{
    void *handle = dlopen("libc.so.6", RTLD_NOW);
    __typeof__(recv) *their_recv = dlsym(handle, "recv");
    int pipe_ends[2], file = (int)OK(memfd_create("file", 0)), unread;
    char text[4] = "";

    OK(pipe(pipe_ends));
    send_text(file, "child");
    for (int way = 0; way < 5; way++) {
        pair = half_used_pair();
        if (way == 0) {
            EQUAL(their_recv(pair.ours, text, 3, 0), 3);
        } else if (way == 1) {
            EQUAL(RAW(SYS_read, pair.ours, text, 3), 3);
        } else if (way == 2) {
            EQUAL(splice(pair.ours, NULL, pipe_ends[1], NULL, 100, 0), 3);
            EQUAL(read(pipe_ends[0], text, 3), 3);
        } else if (way == 3) {
            OK(ioctl(pair.ours, FIONREAD, &unread));
            EQUAL(read(pair.ours, text, unread), 3);
        } else {
            EQUAL(recv(pair.ours, text, 3, MSG_PEEK), 3);
        }
        EQUAL(strcmp(text, "two"), 0);
        EQUAL(sendfile(pair.ours, file, &(off_t){0}, 5), 5);
        expect_text(pair.peer, "parentchild");
    }
}

TEST(what_has_been_read_does_not_poll_as_ready)
{
    pair = half_used_pair();
    expect_text(pair.ours, "two");
    EQUAL(poll(&(struct pollfd){pair.ours, POLLIN, 0}, 1, 0), 0);
}

TEST(a_short_read_means_that_the_socket_is_empty)
{
    char text[16];

    pair = half_used_pair();
    OK(setsockopt(pair.peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    send_text(pair.peer, "three");
    EQUAL(read(pair.ours, text, sizeof(text)), 8);
}

static void *write_later(void *unused)
{
    usleep(50000);
    send_text(pair.peer, "x");
    return unused;
}

TEST(a_socket_that_is_made_to_block_does)
{
    for (int way = 0; way < 2; way++) {
        pthread_t writer;

        pair = new_pair();
        OK(fcntl(pair.ours, F_SETFL, O_NONBLOCK));
        EQUAL(pthread_create(&writer, NULL, write_later, NULL), 0);
        borrow(pair.ours);
        OK(way ? RAW(SYS_fcntl, pair.ours, F_SETFL, 0) : ioctl(pair.ours, FIONBIO, &(int){0}));
        expect_text(pair.ours, "x");
        EQUAL(pthread_join(writer, NULL), 0);
    }
}

TEST(a_half_close_leaves_the_other_way_open)
{
    pair = half_used_pair();
    OK(shutdown(pair.ours, SHUT_WR));
    expect_text(pair.peer, "parent");
    EQUAL(read(pair.peer, &byte, 1), 0);
    expect_text(pair.ours, "two");

    signal(SIGPIPE, count_signal);
    FAILS_WITH(write(pair.ours, "x", 1), EPIPE);
    EQUAL(signals, 1);
}

TEST(a_reset_comes_once_and_behind_the_data)
{
    pair = half_used_pair();
    reset_by(pair.peer);
    expect_text(pair.ours, "two");
    FAILS_WITH(read(pair.ours, &byte, 1), ECONNRESET);
    EQUAL(read(pair.ours, &byte, 1), 0);
    FAILS_WITH(send(pair.ours, "x", 1, MSG_NOSIGNAL), EPIPE);
}

TEST(a_close_resets_only_if_something_is_unread)
{
    for (int unread = 0; unread < 2; unread++) {
        pair = half_used_pair();
        if (!unread)
            expect_text(pair.ours, "two");
        OK(close(pair.ours));
        FAILS_WITH(write(pair.ours, "x", 1), EBADF);
        expect_text(pair.peer, "parent");
        FAILS_WITH(read(pair.peer, &byte, 1), unread ? ECONNRESET : 0);
    }
}

TEST(a_full_socket_loses_nothing)
{
    pair = new_pair();
    long sends = counter("ring_sends");
    size_t length = stuff(pair.ours);

    COMPARE(counter("ring_sends"), >, sends);
    OK(close(pair.ours));
    expect_stream(pair.peer, 0, length);
    EQUAL(read(pair.peer, &byte, 1), 0);
}

TEST(a_reply_is_sent_although_the_buffer_has_shrunk)
{
    pair = new_pair();
    fill(large, 0, ROOM);
    borrow(pair.ours);
    EQUAL(write(pair.ours, large, ROOM), ROOM);
    OK(setsockopt(pair.ours, SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int)));
    expect_stream(pair.peer, 0, ROOM);
}

static void *read_it_all(void *unused)
{
    expect_stream(pair.peer, 0, LARGE);
    return unused;
}

TEST(a_large_write_follows_a_small_one_in_one_trap)
{
    pthread_t reader;

    pair = new_pair();
    fill(large, 0, LARGE);
    write_file("/proc/testbed/traps", "1");
    EQUAL(pthread_create(&reader, NULL, read_it_all, NULL), 0);
    borrow(pair.ours);
    EQUAL(write(pair.ours, large, 10), 10);
    long before = traps_of(SYS_write);

    EQUAL(write(pair.ours, large + 10, LARGE - 10), LARGE - 10);
    EQUAL(traps_of(SYS_write) - before, 1);
    EQUAL(pthread_join(reader, NULL), 0);
}

TEST(urgent_data_is_left_to_the_socket)
{
    pair = half_used_pair();
    EQUAL(send(pair.peer, "ab!", 3, MSG_OOB), 3);
    await_events(pair.ours, POLLPRI);
    EQUAL(recv(pair.ours, &byte, 1, MSG_OOB), 1);
    EQUAL(byte, '!');
    expect_text(pair.ours, "twoab");
}

static int epoll;

static void send_from_handler(int number)
{
    int saved = errno;

    if (signals % 2)
        epoll_wait(epoll, &(struct epoll_event){0}, 1, 0);
    if (signals < 200 && send(pair.ours, "s", 1, MSG_DONTWAIT) == 1)
        count_signal(number);
    errno = saved;
}

TEST(a_handler_may_use_the_socket_that_it_interrupted)
{
    const struct sigaction action = {.sa_handler = send_from_handler, .sa_flags = SA_RESTART};
    struct epoll_event event = {.events = EPOLLOUT};
    long sent = 0, from_handler = 0, from_loop = 0;

    pair = new_pair();
    epoll = (int)OK(epoll_create1(0));
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, pair.ours, &event));
    OK(sigaction(SIGALRM, &action, NULL));
    OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL));
    while (signals < 200 || from_handler + from_loop < sent + 200) {
        epoll_wait(epoll, &event, 1, 0);
        for (int i = 0; i < 500 && signals < 200; i++)
            sent += send(pair.ours, "m", 1, MSG_DONTWAIT) == 1;
        for (long got = recv(pair.peer, large, LARGE, MSG_DONTWAIT); got > 0; got--)
            ++*(large[got - 1] == 's' ? &from_handler : &from_loop);
    }
    EQUAL(from_handler, 200);
    EQUAL(from_loop, sent);
}

static void *call_once_cancelled(void *sends)
{
    borrow(pair.ours);
    pthread_cancel(pthread_self());
    if (sends)
        send(pair.ours, "x", 1, 0);
    else
        recv(pair.ours, &byte, 1, MSG_DONTWAIT);
    return NULL;
}

TEST(a_call_that_need_not_wait_is_a_cancellation_point)
{
    pair = new_pair();
    for (long sends = 0; sends < 2; sends++) {
        pthread_t thread;
        void *result;

        EQUAL(pthread_create(&thread, NULL, call_once_cancelled, (void *)sends), 0);
        EQUAL(pthread_join(thread, &result), 0);
        CHECK(result == PTHREAD_CANCELED);
    }
    send_text(pair.ours, "only");
    expect_text(pair.peer, "only");
}
