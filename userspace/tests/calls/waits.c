// SPDX-License-Identifier: MIT
/* A call that parks is tried many times, and has to look like the one call that would have slept.
 */
#include <linux/net_tstamp.h>
#include <pthread.h>

#include "../support/network.h"
#include "calls.h"

static char large[4 << 20], byte;
static int fds[2];

static void block_in(struct call *call, const struct flexsc__call *what)
{
    start();
    set_option(fds[0], SOL_SOCKET, SO_SNDBUF, 1 << 16);
    post_blocked(call, what);
}

static void *drain(void *unused)
{
    static char sink[1 << 16];

    for (size_t left = sizeof(large); left;)
        left -= OK(read(fds[1], sink, sizeof(sink)));
    return unused;
}

static void finish_write(struct call *call)
{
    pthread_t reader;

    EQUAL(pthread_create(&reader, NULL, drain, NULL), 0);
    EQUAL(await(call), sizeof(large));
    EQUAL(pthread_join(reader, NULL), 0);
}

TEST(a_write_that_began_as_a_blocking_one_stays_so)
{
    struct call call;

    tcp_pair(fds);
    block_in(&call, CALL(write, fds[0], large, sizeof(large)));
    OK(fcntl(fds[0], F_SETFL, O_NONBLOCK));
    finish_write(&call);
}

/* To Linux, each part that the user engine sends is a call. */
TEST_KERNEL(a_write_that_waits_gets_one_timestamp)
{
    struct msghdr message = {0};
    struct call call;

    tcp_pair(fds);
    set_option(fds[0], SOL_SOCKET, SO_TIMESTAMPING,
               SOF_TIMESTAMPING_TX_ACK | SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_OPT_TSONLY);
    block_in(&call, CALL(write, fds[0], large, sizeof(large)));
    finish_write(&call);
    EVENTUALLY(recvmsg(fds[0], &message, MSG_ERRQUEUE) == 0);
    FAILS_WITH(recvmsg(fds[0], &message, MSG_ERRQUEUE), EAGAIN);
}

TEST(data_for_a_read_that_waits_raises_no_sigio)
{
    struct call call;

    tcp_pair(fds);
    OK(fcntl(fds[0], F_SETOWN, getpid()));
    OK(fcntl(fds[0], F_SETFL, O_ASYNC));
    block_in(&call, CALL(read, fds[0], &byte, 1));
    EQUAL(write(fds[1], "x", 1), 1);
    EQUAL(await(&call), 1);
}

TEST(a_receive_of_no_bytes_that_is_interrupted_returns_0)
{
    struct call call;

    tcp_pair(fds);
    block_in(&call, CALL(recvfrom, fds[0], &byte, 0, 0, NULL, NULL));
    flexsc__cancel(&core, call.index);
    EQUAL(await(&call), 0);
}

static void cut_short(const struct flexsc__call *what, int next_error)
{
    struct call call;

    signal(SIGPIPE, SIG_IGN);
    block_in(&call, what);
    reset_by(fds[1]);
    COMPARE(await(&call), >, 0);
    FAILS_WITH(read(fds[0], &byte, 1), next_error);
    flexsc__core_close(&core);
}

TEST(only_tcps_send_leaves_the_error_that_cut_it_short)
{
    int file = (int)OK(open("/dev/shm", O_TMPFILE | O_RDWR, 0600));

    EQUAL(write(file, large, sizeof(large)), sizeof(large));
    tcp_pair(fds);
    cut_short(CALL(write, fds[0], large, sizeof(large)), ECONNRESET);
    /* The user engine always leaves it. */
    if (on_user_engine())
        return;
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    cut_short(CALL(write, fds[0], large, sizeof(large)), 0);
    tcp_pair(fds);
    cut_short(CALL(sendfile, fds[0], file, &(off_t){0}, sizeof(large)), 0);
}
