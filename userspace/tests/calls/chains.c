// SPDX-License-Identifier: MIT
/* A chain does what its calls would do by trapping, one after another, up to the first mishap. */
#include <linux/seccomp.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "calls.h"
#include "samples.h"

#define FORWARD FLEXSC_ENTRY_FORWARD
#define TAKE FLEXSC_ENTRY_TAKE
#define HEADER "header: "
#define HEADER_BYTES ((long)sizeof(HEADER) - 1)

static char expected[HEADER_BYTES + SAMPLE_BYTES] = HEADER;

static void check_skipped(const struct link *link)
{
    EQUAL(link->result, -ECANCELED);
    EQUAL(link->outcome, FLEXSC_OUTCOME_NOT_EXECUTED);
}

/* One completion, and the calls' own results. */
static void serve(const struct sample *sample, const struct flexsc__call *head, struct sink *sink,
                  long size)
{
    long length = OK(pread(sample->fd, expected + HEADER_BYTES, size, 0));
    struct stat status;
    struct link links[] = {
        {.call = CALL(open, sample->path, O_RDONLY), .flags = FORWARD},
        {.call = CALL(fstat, -1, &status), .flags = TAKE(0)},
        {.call = head},
        {.call = CALL(sendfile, sink->fd, -1, NULL, size), .flags = TAKE(1)},
        {.call = CALL(close, -1), .flags = TAKE(0)},
    };
    uint32_t completions = core.cq_head;

    start_draining(sink);
    set_cache(sample);
    run_chain(links, LENGTH(links));
    EQUAL(core.cq_head - completions, 1);
    EQUAL(status.st_size, SAMPLE_BYTES);
    EQUAL(links[2].result, HEADER_BYTES);
    EQUAL(links[3].result, length);
    if (length < size) {
        check_skipped(&links[4]);
        OK(close((int)links[0].result));
    } else {
        EQUAL(links[4].result, 0);
        FAILS_WITH(close((int)links[0].result), EBADF);
    }
    check_sink(sink, expected, HEADER_BYTES + length);
}

static void check_serving(const struct sample *sample)
{
    const long sizes[] = {1, 5000, SAMPLE_BYTES, SAMPLE_BYTES + 1};
    struct iovec iov[] = {{expected, 3}, {expected + 3, HEADER_BYTES - 3}};
    struct msghdr message = {.msg_iov = iov, .msg_iovlen = 2};
    long fused = on_user_engine() ? 0 : counter("fused");

    for (size_t i = 0; i < LENGTH(sizes); i++) {
        for (int way = 0; way < 5; way++) {
            struct sink sink;

            open_sink(&sink, way == 4);
            const struct flexsc__call *heads[] = {
                CALL(write, sink.fd, HEADER, HEADER_BYTES),
                CALL(writev, sink.fd, iov, 2),
                CALL(sendto, sink.fd, HEADER, HEADER_BYTES, MSG_MORE),
                CALL(sendmsg, sink.fd, &message),
            };

            serve(sample, heads[way % 4], &sink, sizes[i]);
        }
    }
    if (!on_user_engine())
        EQUAL(counter("fused") - fused,
              parking_is_on() && sample->cache != NOT_CACHED ? 4 * LENGTH(sizes) : 0);
}

TEST(a_header_and_a_file_arrive_whole)
{
    start();
    for_each_sample(check_serving);
}

static long unread(int fd)
{
    int count;

    OK(ioctl(fd, FIONREAD, &count));
    return count;
}

static int file, sockets[2];

static void make_file_and_sockets(void)
{
    write_file("/tmp/body", "body");
    file = (int)OK(open("/tmp/body", O_RDONLY));
    tcp_pair(sockets);
    start();
}

/* Returns the outcome of the sendfile(). The header has to go out, and nothing after it. */
static unsigned check_only_the_header_goes(const struct flexsc__call *body, long error)
{
    struct link links[] = {
        {.call = CALL(write, sockets[0], HEADER, HEADER_BYTES)},
        {.call = body},
        {.call = CALL(write, sockets[0], "tail", 4)},
    };

    run_chain(links, LENGTH(links));
    EQUAL(links[0].result, HEADER_BYTES);
    EQUAL(links[1].result, error);
    check_skipped(&links[2]);
    EQUAL(recv(sockets[1], out, HEADER_BYTES, MSG_WAITALL), HEADER_BYTES);
    EQUAL(unread(sockets[1]), 0);
    return links[1].outcome;
}

TEST(each_of_a_pair_that_would_be_fused_fails_by_itself)
{
    make_file_and_sockets();
    check_only_the_header_goes(CALL(sendfile, sockets[0], 999, NULL, 4), -EBADF);
    check_only_the_header_goes(CALL(sendfile, sockets[0], file, 8, 4), -EFAULT);
    check_only_the_header_goes(CALL(sendfile, sockets[0], file, &(off_t){4}, 4), 0);
    check_only_the_header_goes(CALL(sendfile, sockets[0], open("/tmp/body", O_WRONLY), NULL, 4),
                               -EBADF);

    struct link links[] = {{.call = CALL(write, sockets[0], 8, 4)},
                           {.call = CALL(sendfile, sockets[0], file, NULL, 4)}};

    run_chain(links, 2);
    EQUAL(links[0].result, -EFAULT);
    check_skipped(&links[1]);

    signal(SIGPIPE, SIG_IGN);
    OK(shutdown(sockets[0], SHUT_WR));
    links[0].call = CALL(write, sockets[0], "x", 1);
    run_chain(links, 2);
    /* With the user engine, the trap itself raises the signal. */
    CHECK(links[0].result == -EPIPE &&
          links[0].outcome == (on_user_engine() ? 0 : FLEXSC_OUTCOME_SIGPIPE));
    check_skipped(&links[1]);
    EQUAL(lseek(file, 0, SEEK_CUR), 0);
}

static long segments_sent(int fd)
{
    struct tcp_info info;

    OK(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}));
    return info.tcpi_segs_out;
}

TEST_KERNEL(a_reply_and_the_shutdown_after_it_take_one_packet)
{
    make_file_and_sockets();
    for (int first = 0; first < 2; first++) {
        for (int last = first; last < 2; last++) {
            tcp_pair(sockets);
            struct link links[] = {{.call = CALL(write, sockets[0], "head", 4)},
                                   {.call = CALL(sendfile, sockets[0], file, &(off_t){0}, 4)},
                                   {0}};
            long before = segments_sent(sockets[0]), bytes = 4L * (last - first + 1);

            links[last + 1] = (struct link){.call = CALL(shutdown, sockets[0], SHUT_WR)};
            run_chain(links + first, last - first + 2);
            EQUAL(links[last].result, 4);
            EQUAL(links[last + 1].result, 0);
            EQUAL(recv(sockets[1], out, 9, MSG_WAITALL), bytes);
            CHECK(!memcmp(out, &"headbody"[4L * first], bytes));
            EQUAL(segments_sent(sockets[0]) - before, parking_is_on() ? 1 : last - first + 2);
        }
    }
}

TEST_KERNEL(a_reply_is_not_held_for_a_shutdown_that_is_skipped_or_denied)
{
    make_file_and_sockets();
    struct link links[] = {{.call = CALL(sendfile, sockets[0], file, &(off_t){0}, 5)},
                           {.call = CALL(shutdown, sockets[0], SHUT_WR)}};

    run_chain(links, 2);
    check_skipped(&links[1]);
    EQUAL(unread(sockets[1]), 4);

    install_filter(SYS_shutdown, sockets[0], SECCOMP_RET_ERRNO | EXDEV, 0);
    links[0].call = CALL(write, sockets[0], "x", 1);
    run_chain(links, 2);
    EQUAL(links[1].result, -EXDEV);
    EQUAL(unread(sockets[1]), 5);
    EQUAL(write(sockets[0], "y", 1), 1);
}

TEST(a_chain_goes_on_after_a_shutdown_whatever_its_entry_last_held)
{
    make_file_and_sockets();
    const struct flexsc__call *too_long = CALL(pread64, file, out, 5, 0), *idle = CALL(getpid);

    for (int ending = 0; ending < 3; ending++) {
        struct link earlier[] = {{.call = idle}, {.call = idle}, {.call = idle}, {.call = idle}};

        earlier[ending].call = too_long;
        run_chain(earlier, LENGTH(earlier));
        check_skipped(&earlier[ending + 1]);

        tcp_pair(sockets);
        struct link links[] = {{.call = CALL(write, sockets[0], "x", 1)},
                               {.call = CALL(shutdown, sockets[0], SHUT_WR)},
                               {.call = CALL(close, sockets[0])}};

        run_chain(links, LENGTH(links));
        EQUAL(links[1].result, 0);
        EQUAL(links[2].result, 0);
    }
}

/* Returns how many bytes it took to leave no room, even once all acknowledgements have come. */
static long fill_socket(int fd, int peer)
{
    long total = 0, sent;

    OK(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){16 << 10}, sizeof(int)));
    OK(setsockopt(peer, SOL_SOCKET, SO_RCVBUF, &(int){16 << 10}, sizeof(int)));
    do {
        while ((sent = send(fd, expected, PAGE, MSG_DONTWAIT)) > 0)
            total += sent;
        usleep(100000);
    } while ((sent = send(fd, expected, PAGE, MSG_DONTWAIT)) > 0 && (total += sent));
    return total;
}

static void discard(int fd, long bytes)
{
    while (bytes)
        bytes -= OK(recv(fd, NULL, bytes, MSG_TRUNC));
}

/* The call that waits keeps its socket, but the next one looks the number up for itself. */
TEST_KERNEL(the_call_after_a_send_that_waited_meets_a_replaced_descriptor)
{
    make_file_and_sockets();
    for (int ends = 0; ends < 2; ends++) {
        struct call first;
        int other[2];

        tcp_pair(sockets);
        tcp_pair(other);
        int kept = (int)OK(dup(sockets[0]));
        long queued = fill_socket(kept, sockets[1]), before = calls_put_to_wait();
        struct link links[] = {{.call = CALL(write, sockets[0], "x", 1)},
                               {.call = ends ? CALL(shutdown, sockets[0], SHUT_WR)
                                             : CALL(sendfile, sockets[0], file, &(off_t){0}, 4)}};

        post_chain(&first, links, LENGTH(links));
        await_blocking(&first, before);
        OK(dup2(other[0], sockets[0]));
        discard(sockets[1], queued);
        await_chain(&first, links, LENGTH(links));
        EQUAL(links[0].result, 1);
        EQUAL(links[1].result, ends ? 0 : 4);
        EQUAL(send(kept, "y", 1, MSG_NOSIGNAL), 1);
        EQUAL(recv(sockets[1], out, 2, MSG_WAITALL), 2);
        CHECK(!memcmp(out, "xy", 2));
        EQUAL(read(other[1], out, 9), links[1].result);
    }
}

/* The peer answers the data with a reset, which on loopback is there before the next call. */
TEST_KERNEL(a_reply_to_a_peer_that_has_closed_goes_out_ahead_of_the_shutdown)
{
    make_file_and_sockets();
    struct link links[] = {{.call = CALL(write, sockets[0], "x", 1)},
                           {.call = CALL(shutdown, sockets[0], SHUT_WR)}};
    long fused = counter("fused");

    OK(close(sockets[1]));
    EQUAL(read(sockets[0], out, 1), 0);
    run_chain(links, LENGTH(links));
    EQUAL(links[0].result, 1);
    /* A busy kernel may leave the reset to ksoftirqd. */
    CHECK(links[1].result == -ENOTCONN || links[1].result == 0);
    EQUAL(counter("fused"), fused);
}

enum {
    LONGEST_TRANSFER = 0x7ffff000
};

static void discard_the_longest_transfer(void)
{
    discard(sockets[1], LONGEST_TRANSFER);
}

TEST_ONCE(a_send_that_linux_caps_is_not_followed_by_its_shutdown)
{
    static char zeros[2 << 20];
    static struct iovec parts[1024];

    make_file_and_sockets();
    for (size_t i = 0; i < LENGTH(parts); i++)
        parts[i] = (struct iovec){zeros, sizeof(zeros)};
    struct link links[] = {{.call = CALL(writev, sockets[0], parts, LENGTH(parts))},
                           {.call = CALL(shutdown, sockets[0], SHUT_WR)}};
    pid_t reader = start_child(discard_the_longest_transfer);

    run_chain(links, LENGTH(links));
    EQUAL(reap_child(reader), 0);
    EQUAL(links[0].result, LONGEST_TRANSFER);
    check_skipped(&links[1]);
    EQUAL(write(sockets[0], "x", 1), 1);
}

/* On the user engine a call meets its filter by trapping, and is never sent back for it. */
TEST_KERNEL(seccomp_judges_each_call_of_a_chain)
{
    make_file_and_sockets();
    install_filter(SYS_sendfile, sockets[0], SECCOMP_RET_ERRNO | EXDEV, 0);
    EQUAL(check_only_the_header_goes(CALL(sendfile, sockets[0], file, NULL, 4), -EXDEV), 0);
    install_filter(SYS_sendfile, sockets[0], SECCOMP_RET_TRAP, 0);
    EQUAL(check_only_the_header_goes(CALL(sendfile, sockets[0], file, NULL, 4), -ENOSYS),
          FLEXSC_OUTCOME_NOT_EXECUTED);

    /* It sees an argument that was taken, and so does the policy. */
    struct link links[] = {{.call = CALL(getpid), .flags = FORWARD},
                           {.call = CALL(getpgid, 0), .flags = TAKE(0)}};

    install_filter(SYS_getpgid, getpid(), SECCOMP_RET_ERRNO | EDOM, 0);
    run_chain(links, 2);
    EQUAL(links[1].result, -EDOM);

    links[0].call = CALL(lseek, file, TIOCSCTTY, SEEK_SET);
    links[1] = (struct link){.call = CALL(ioctl, file, FIONREAD, out), .flags = TAKE(1)};
    run_chain(links, 2);
    EQUAL(links[1].result, -ENOSYS);
}

TEST(a_short_transfer_ends_a_chain_unless_it_is_forwarded)
{
    struct iovec iov[] = {{out, 3}, {out + 3, 2}};

    make_file_and_sockets();
    const struct flexsc__call *shorts[] = {
        CALL(pread64, file, out, 5, 0),
        CALL(preadv, file, iov, 2, 0),
        CALL(pread64, file, out, 5, 4),
    };

    for (size_t i = 0; i < LENGTH(shorts); i++) {
        struct link links[] = {{.call = shorts[i]}, {.call = CALL(write, sockets[0], out, 9)}};

        run_chain(links, 2);
        check_skipped(&links[1]);

        links[0].flags = FORWARD;
        links[1].flags = TAKE(2);
        run_chain(links, 2);
        /* The end of a file is no count to pass on. */
        EQUAL(links[1].result, i < 2 ? 4 : -ECANCELED);
    }
}

TEST(a_chain_passes_between_the_owner_and_threads)
{
    int fds[2];
    struct call first;

    make_file_and_sockets();
    OK(pipe(fds));
    struct link links[] = {
        {.call = CALL(read, sockets[1], out, 1)},
        {.call = CALL(write, fds[1], out, 1)},
        {.call = CALL(getpid)},
        {.call = CALL(read, fds[0], out + 1, 1)},
        {.call = CALL(write, sockets[1], out, 2)},
        {.call = CALL(gettid)},
        {.call = CALL(close, file)},
    };
    long before = calls_put_to_wait();

    post_chain(&first, links, LENGTH(links));
    await_blocking(&first, before);
    OK(write(sockets[0], "x", 1));
    await_chain(&first, links, LENGTH(links));
    EQUAL(links[2].result, getpid());
    EQUAL(read(sockets[0], out + 8, 2), 2);
    CHECK(memcmp(out + 8, "xx", 2) == 0);
    CHECK(links[5].result == -ENOSYS && links[5].outcome == FLEXSC_OUTCOME_NOT_EXECUTED);
    check_skipped(&links[6]);
}

TEST(cancelling_ends_a_chain_where_it_is)
{
    int fds[2];

    make_file_and_sockets();
    OK(pipe(fds));
    for (int way = 0; way < 4; way++) {
        struct link links[] = {
            {.call = CALL(getpid)},
            {.call = CALL(read, way % 2 ? fds[0] : sockets[1], out, 1)},
            {.call = CALL(close, file)},
        };
        long before = calls_put_to_wait();
        struct call first;

        post_chain(&first, links, LENGTH(links));
        await_blocking(&first, before);
        flexsc__cancel(&core, links[way / 2].index);
        await_chain(&first, links, LENGTH(links));
        EQUAL(links[0].result, getpid());
        CHECK(links[1].result == -EINTR && (links[1].outcome & FLEXSC_OUTCOME_CANCELLED));
        check_skipped(&links[2]);
    }
    OK(fcntl(file, F_GETFD));
}

static void cancel_half_way(const struct sample *sample)
{
    struct call first;
    struct sink sink;
    off_t at = 0;

    OK(pread(sample->fd, expected + HEADER_BYTES, SAMPLE_BYTES, 0));
    open_sink(&sink, false);
    set_cache(sample);
    struct link links[] = {
        {.call = CALL(write, sink.fd, HEADER, HEADER_BYTES)},
        {.call = CALL(sendfile, sink.fd, sample->fd, &at, SAMPLE_BYTES)},
        {.call = CALL(close, sink.fd)},
    };

    post_chain(&first, links, LENGTH(links));
    EVENTUALLY(flexsc__wait(&core, 0, NULL) == 0 && unread(sink.peer) > HEADER_BYTES);
    flexsc__cancel(&core, first.index);
    await_chain(&first, links, LENGTH(links));
    CHECK(links[1].result > 0 && links[1].result < SAMPLE_BYTES && links[1].result == at);
    check_skipped(&links[2]);
    start_draining(&sink);
    check_sink(&sink, expected, HEADER_BYTES + at);
}

TEST(a_cancelled_file_reports_what_it_sent)
{
    start();
    for_each_sample(cancel_half_way);
}

/* The user engine is private to the library, which checks its chains itself. */
TEST_KERNEL(none_of_a_malformed_chain_runs)
{
    const unsigned bad_flags[] = {TAKE(0), FORWARD | TAKE(6), FLEXSC_ENTRY_DONT_WAIT,
                                  FLEXSC_ENTRY_PICK_BUFFER, FLEXSC_ENTRY_LINK};
    struct link links[FLEXSC_MAX_CHAIN + 2];
    const struct flexsc__call *step;

    make_file_and_sockets();
    step = CALL(lseek, file, 1, SEEK_CUR);
    for (size_t i = 0; i < LENGTH(links); i++)
        links[i] = (struct link){.call = step};
    for (size_t i = 0; i < LENGTH(bad_flags); i++) {
        links[1].flags = bad_flags[i];
        run_chain(links, 2);
        CHECK(links[0].result == -EINVAL && links[0].outcome == FLEXSC_OUTCOME_NOT_EXECUTED);
        check_skipped(&links[1]);
    }
    links[1].flags = 0;
    run_chain(links, FLEXSC_MAX_CHAIN);
    EQUAL(links[FLEXSC_MAX_CHAIN - 1].result, FLEXSC_MAX_CHAIN);

    /* What is too much for one chain completes as a second, and fails too. */
    post_chain(&(struct call){0}, links, LENGTH(links));
    EQUAL(flexsc__wait(&core, 2, NULL), 0);
    EQUAL(core.entries[links[0].index].result, -EINVAL);
    EQUAL(core.entries[links[FLEXSC_MAX_CHAIN].index].result, -EINVAL);
    EQUAL(lseek(file, 0, SEEK_CUR), FLEXSC_MAX_CHAIN);
}
