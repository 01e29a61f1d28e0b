// SPDX-License-Identifier: MIT
/* One connection: its bytes, its end and its errors. */
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/time.h>

#include "sockets.h"

enum {
    LARGE = 40 * RING + 17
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

TEST(a_receive_that_fails_makes_no_trap)
{
    pair = exposed_pair();
    EQUAL(traps_in(fail_to_receive), 0);
    pair = plain_pair();
    EQUAL(traps_in(fail_to_receive), 1000);
}

TEST(a_half_close_leaves_the_other_way_open)
{
    pair = exposed_pair();
    send_text(pair.ours, "last");
    OK(shutdown(pair.ours, SHUT_WR));
    expect_text(pair.peer, "last");
    EQUAL(read(pair.peer, &byte, 1), 0);

    send_text(pair.peer, "reply");
    OK(close(pair.peer));
    await_events(pair.ours, POLLIN | POLLRDHUP | POLLHUP);
    expect_text(pair.ours, "reply");
    EQUAL(read(pair.ours, &byte, 1), 0);
    EQUAL(fallbacks(), 0);

    signal(SIGPIPE, count_signal);
    FAILS_WITH(write(pair.ours, "x", 1), EPIPE);
    EQUAL(signals, 1);
}

TEST(a_reset_comes_once_and_behind_the_data)
{
    pair = exposed_pair();
    send_text(pair.peer, "onetwo");
    expect_text(pair.ours, "one");
    reset_by(pair.peer);
    await_events(pair.ours, POLLERR);
    expect_text(pair.ours, "two");
    FAILS_WITH(read(pair.ours, &byte, 1), ECONNRESET);
    EQUAL(read(pair.ours, &byte, 1), 0);
    FAILS_WITH(send(pair.ours, "x", 1, MSG_NOSIGNAL), EPIPE);
}

TEST(a_close_resets_only_if_something_is_unread)
{
    for (int unread = 0; unread < 2; unread++) {
        pair = exposed_pair();
        send_text(pair.peer, unread ? "read, and not" : "read");
        expect_text(pair.ours, "read");
        OK(close(pair.ours));
        FAILS_WITH(close(pair.ours), EBADF);
        FAILS_WITH(read(pair.peer, &byte, 1), unread ? ECONNRESET : 0);
    }
}

static void *read_slowly(void *fd)
{
    for (size_t at = 0; at < LARGE; at += LARGE / 3) {
        usleep(20000);
        expect_stream(*(int *)fd, at, LARGE - at < LARGE / 3 ? LARGE - at : LARGE / 3);
    }
    return NULL;
}

TEST(a_slow_reader_holds_the_writer_back)
{
    pthread_t reader;

    pair = exposed_pair();
    fill(large, 0, LARGE);
    for (int way = 0; way < 2; way++) {
        int writer = way ? pair.ours : pair.peer;

        OK(setsockopt(writer, SOL_SOCKET, SO_SNDBUF, &(int){4 * RING}, sizeof(int)));
        EQUAL(pthread_create(&reader, NULL, read_slowly, way ? &pair.peer : &pair.ours), 0);
        EQUAL(write(writer, large, LARGE), LARGE);
        EQUAL(pthread_join(reader, NULL), 0);
    }
    EQUAL(fallbacks(), 0);
}

static void *fall_back_and_read(void *unused)
{
    expect_stream(pair.peer, 0, RING);
    OK(dup(pair.ours));
    expect_stream(pair.peer, RING, LARGE - RING);
    return unused;
}

TEST(a_blocked_write_goes_on_after_falling_back)
{
    pthread_t reader;

    pair = exposed_pair();
    fill(large, 0, LARGE);
    OK(setsockopt(pair.ours, SOL_SOCKET, SO_SNDBUF, &(int){4 * RING}, sizeof(int)));
    EQUAL(pthread_create(&reader, NULL, fall_back_and_read, NULL), 0);
    EQUAL(write(pair.ours, large, LARGE), LARGE);
    EQUAL(pthread_join(reader, NULL), 0);
    EQUAL(fallbacks(), 1);
}

TEST(a_close_waits_behind_a_full_ring)
{
    pair = exposed_pair();
    size_t length = stuff(pair.ours);

    OK(close(pair.ours));
    expect_stream(pair.peer, 0, length);
    EQUAL(read(pair.peer, &byte, 1), 0);
}

TEST(sendfile_goes_through_the_ring)
{
    int file = (int)OK(memfd_create("file", 0));
    off_t offset = 0;
    pthread_t reader;

    pair = exposed_pair();
    fill(large, 0, LARGE);
    EQUAL(write(file, large, LARGE), LARGE);
    EQUAL(pthread_create(&reader, NULL, read_slowly, &pair.peer), 0);
    EQUAL(sendfile(pair.ours, file, &offset, LARGE + 100), LARGE);
    EQUAL(offset, LARGE);
    EQUAL(sendfile(pair.ours, file, &offset, 1), 0);
    EQUAL(pthread_join(reader, NULL), 0);
    EQUAL(fallbacks(), 0);
}

TEST(urgent_data_is_left_to_the_socket)
{
    pair = exposed_pair();
    EQUAL(send(pair.peer, "ab!", 3, MSG_OOB), 3);
    await_events(pair.ours, POLLPRI);
    EQUAL(recv(pair.ours, &byte, 1, MSG_OOB), 1);
    EQUAL(byte, '!');
    expect_text(pair.ours, "ab");
}

TEST(a_reused_slot_shows_nothing_of_the_last)
{
    /* A freed slot is the next to be taken. */
    for (int i = 0; i < 20; i++) {
        pair = exposed_pair();
        FAILS_WITH(recv(pair.ours, &byte, 1, MSG_DONTWAIT), EAGAIN);
        EQUAL(poll(&(struct pollfd){pair.ours, POLLIN | POLLRDHUP, 0}, 1, 0), 0);
        send_text(pair.ours, "new");
        expect_text(pair.peer, "new");

        send_text(pair.peer, "secret");
        OK(shutdown(pair.peer, SHUT_WR));
        await_events(pair.ours, POLLRDHUP);
        send_text(pair.ours, "old");
        OK(close(pair.ours));
        await_events(pair.peer, POLLHUP);
        OK(close(pair.peer));
    }
}

static void every_millisecond(void (*handler)(int), int flags)
{
    OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
    OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL));
}

static void answer_in_the_end(int number)
{
    count_signal(number);
    if (signals == 20)
        send_text(pair.peer, "x");
}

TEST(a_signal_interrupts_or_restarts_a_read)
{
    struct sigaction old;

    pair = exposed_pair();
    every_millisecond(count_signal, 0);
    FAILS_WITH(read(pair.ours, &byte, 1), EINTR);
    OK(sigaction(SIGALRM, NULL, &old));
    CHECK(old.sa_handler == count_signal && !(old.sa_flags & SA_SIGINFO));

    every_millisecond(count_signal, SA_RESTART);
    FAILS_WITH(poll(&(struct pollfd){pair.ours, POLLIN, 0}, 1, -1), EINTR);
    signals = 0;
    every_millisecond(answer_in_the_end, SA_RESTART);
    EQUAL(read(pair.ours, &byte, 1), 1);
    COMPARE(signals, >=, 20);
    EQUAL(fallbacks(), 0);
}

static void send_from_handler(int number)
{
    int saved = errno;

    if (signals < 200 && send(pair.ours, "s", 1, MSG_DONTWAIT) == 1)
        count_signal(number);
    errno = saved;
}

TEST(a_handler_may_use_the_socket_that_it_interrupted)
{
    long sent = 0, from_handler = 0, from_loop = 0;

    pair = exposed_pair();
    every_millisecond(send_from_handler, SA_RESTART);
    while (signals < 200 || from_handler + from_loop < sent + 200) {
        for (int i = 0; i < 500 && signals < 200; i++)
            sent += send(pair.ours, "m", 1, MSG_DONTWAIT) == 1;
        for (long got = recv(pair.peer, large, LARGE, MSG_DONTWAIT); got > 0; got--)
            ++*(large[got - 1] == 's' ? &from_handler : &from_loop);
    }
    EQUAL(from_handler, 200);
    EQUAL(from_loop, sent);
    EQUAL(fallbacks(), 0);
}

static void *read_forever(void *unused)
{
    EQUAL(read(pair.ours, &byte, 1), -2);
    return unused;
}

TEST(a_blocked_read_can_be_cancelled)
{
    pthread_t reader;
    void *result;

    pair = exposed_pair();
    EQUAL(pthread_create(&reader, NULL, read_forever, NULL), 0);
    usleep(20000);
    EQUAL(pthread_cancel(reader), 0);
    EQUAL(pthread_join(reader, &result), 0);
    CHECK(result == PTHREAD_CANCELED);
    send_text(pair.peer, "still");
    expect_text(pair.ours, "still");
}
