// SPDX-License-Identifier: MIT
/*
 * Every way in which a program can read or change a TCP socket's state settles its loan first.
 *
 * Each way is tried on a socket from whose loan three bytes were read, and into which a reply was
 * written. The reply has to be with the peer when the call returns, and a way that reports the
 * state has to count both. The clock is one on which the loan's timer cannot do the work.
 */
#include <liburing.h>
#include <linux/aio_abi.h>
#include <linux/sockios.h>
#include <pthread.h>
#include <sys/mman.h>

#include "../support/posted.h"
#include "raw.h"
#include "sockets.h"

enum {
    UNREAD = 3,
    REPLY = 6,
    LAST_OPTION = 90,
    /* This is newer than Debian 12's headers. */
    URING_GETSOCKOPT = 2,
};

/* Far from the others, so that the tables below can name them. */
enum {
    OURS = 200,
    FILE_FD,
    PIPE_IN,
    PIPE_OUT,
    EPOLL_FD
};

static struct pair pair;
static char data[512];
static socklen_t size;
static struct iovec part = {data, 1};
static struct mmsghdr batch = {{.msg_iov = &part, .msg_iovlen = 1}, 0};

static void move(long fd, int to)
{
    OK(dup2((int)OK(fd), to));
    OK(close((int)fd));
}

static void lend(void)
{
    pair = new_pair();
    move(pair.ours, OURS);
    pair.ours = OURS;
    size = sizeof(data);
    use_half(pair);
}

static void check_settled(const char *way, long detail)
{
    if (unread_bytes(pair.peer) < REPLY)
        FAIL("%s (%ld) left the reply on loan", way, detail);
    reset_by(pair.peer);
    close(OURS);
}

TEST_STEADY(a_call_on_something_else_leaves_the_loan_alone)
{
    lend();
    OK(RAW(SYS_fcntl, OURS, F_GETFD));
    EQUAL(unread_bytes(pair.peer), 0);
    EQUAL(unread_bytes(OURS), UNREAD);
    check_settled("FIONREAD", 0);
}

#define WAY(...)                         \
    {                                    \
#__VA_ARGS__, *CALL(__VA_ARGS__) \
    }

static void *post_it(void *call)
{
    start();
    run(call);
    return NULL;
}

/* Many of them fail, which makes no difference. */
TEST_STEADY(every_system_call_on_a_socket_settles_its_loan)
{
    static fd_set set;
    struct pollfd polled = {OURS, POLLIN, 0};
    struct timespec no_time = {0};
    const struct {
        const char *name;
        struct flexsc__call call;
    } ways[] = {
        WAY(read, OURS, data, 1),
        WAY(readv, OURS, &part, 1),
        WAY(preadv2, OURS, &part, 1, -1),
        WAY(recvfrom, OURS, data, 1, MSG_PEEK),
        WAY(recvfrom, OURS, data, 1, MSG_OOB),
        WAY(recvmsg, OURS, &batch.msg_hdr, MSG_ERRQUEUE),
        WAY(recvmmsg, OURS, &batch, 1),
        WAY(write, OURS, data, 1),
        WAY(writev, OURS, &part, 1),
        WAY(pwritev2, OURS, &part, 1, -1),
        WAY(sendto, OURS, data, 1),
        WAY(sendmsg, OURS, &batch.msg_hdr),
        WAY(sendmmsg, OURS, &batch, 1),
        WAY(sendfile, OURS, FILE_FD, &(off_t){0}, 1),
        WAY(sendfile, PIPE_OUT, OURS, NULL, 1),
        WAY(splice, OURS, NULL, PIPE_OUT, NULL, 1),
        WAY(splice, PIPE_IN, NULL, OURS, NULL, 1),
        WAY(poll, &polled, 1, 0),
        WAY(ppoll, &polled, 1, &no_time),
        WAY(select, OURS + 1, &set, NULL, NULL, &no_time),
        WAY(pselect6, OURS + 1, &set, NULL, NULL, &no_time),
        WAY(epoll_ctl, EPOLL_FD, EPOLL_CTL_ADD, OURS, &(struct epoll_event){.events = EPOLLIN}),
        WAY(accept, OURS),
        WAY(accept4, OURS),
        WAY(bind, OURS),
        WAY(connect, OURS, &(struct sockaddr){.sa_family = AF_INET}, sizeof(struct sockaddr)),
        WAY(listen, OURS),
        WAY(getpeername, OURS, data, &size),
        WAY(getsockname, OURS, data, &size),
        WAY(shutdown, OURS, SHUT_RD),
        WAY(shutdown, OURS, SHUT_WR),
        WAY(ioctl, OURS, FIOASYNC, &(int){1}),
        WAY(ioctl, OURS, SIOCATMARK, data),
        WAY(ioctl, OURS, SIOCINQ, data),
        WAY(ioctl, OURS, SIOCOUTQ, data),
        WAY(ioctl, OURS, SIOCOUTQNSD, data),
        WAY(fcntl, OURS, F_SETFL, O_ASYNC),
        WAY(close, OURS),
    };
    int ends[2];

    FD_SET(OURS, &set);
    move(memfd_create("file", 0), FILE_FD);
    send_text(FILE_FD, "file");
    move(epoll_create1(0), EPOLL_FD);
    OK(pipe(ends));
    move(ends[0], PIPE_IN);
    move(ends[1], PIPE_OUT);

    for (size_t i = 0; i < LENGTH(ways); i++) {
        const uint64_t *args = ways[i].call.args;

        lend();
        RAW(ways[i].call.nr, args[0], args[1], args[2], args[3], args[4], args[5]);
        check_settled(ways[i].name, 0);
    }
}

TEST_STEADY(every_socket_option_settles_the_loan)
{
    for (int level = 0; level < 3; level++) {
        for (int name = 0; name <= LAST_OPTION; name++) {
            int which = (int[]){SOL_SOCKET, SOL_IP, SOL_TCP}[level];

            lend();
            getsockopt(OURS, which, name, data, &size);
            check_settled("getsockopt", which * 1000 + name);
            lend();
            setsockopt(OURS, which, name, &(int){0}, sizeof(int));
            check_settled("setsockopt", which * 1000 + name);
        }
    }
}

static long unread_by_proc(void)
{
    struct sockaddr_in own = {0}, other = {0};
    char label[64];

    OK(getsockname(pair.peer, (struct sockaddr *)&other, &(socklen_t){sizeof(other)}));
    OK(getpeername(pair.peer, (struct sockaddr *)&own, &(socklen_t){sizeof(own)}));
    snprintf(label, sizeof(label), ":%04X 0100007F:%04X 01 ", ntohs(own.sin_port),
             ntohs(other.sin_port));
    const char *queues = strstr(read_file("/proc/net/tcp"), label);

    CHECK(queues);
    return strtol(strchr(queues + strlen(label), ':') + 1, NULL, 16);
}

TEST_STEADY(reports_of_the_state_count_what_the_loan_served)
{
    lend();
    EQUAL(bytes_written(OURS), REPLY);
    check_settled("TCP_INFO", 0);
    lend();
    EQUAL(unread_by_proc(), UNREAD);
    check_settled("/proc/net/tcp", 0);
    for (int dump = 0; dump < 2; dump++) {
        lend();
        EQUAL(unread_by_diag(pair.peer, dump), UNREAD);
        check_settled("sock_diag", dump);
    }
}

TEST_STEADY(every_io_uring_operation_settles_the_loan)
{
    struct io_uring ring;

    EQUAL(io_uring_queue_init(4, &ring, 0), 0);
    for (int way = 0; way < 9; way++) {
        struct io_uring_sqe *request = io_uring_get_sqe(&ring);
        struct io_uring_cqe *answer;

        io_uring_prep_rw((int[]){IORING_OP_RECV, IORING_OP_READ, IORING_OP_URING_CMD,
                                 IORING_OP_URING_CMD, IORING_OP_SEND, IORING_OP_WRITE,
                                 IORING_OP_SEND_ZC, IORING_OP_POLL_ADD, IORING_OP_URING_CMD}[way],
                         request, OURS, way == 7 ? NULL : data, way == 7 ? 0 : 8, 0);
        if (request->opcode == IORING_OP_URING_CMD)
            request->cmd_op = way == 8 ? URING_GETSOCKOPT : way - 2;
        if (request->opcode == IORING_OP_POLL_ADD)
            request->poll32_events = POLLIN;

        lend();
        EQUAL(io_uring_submit(&ring), 1);
        EQUAL(io_uring_peek_cqe(&ring, &answer), 0);
        if (way <= 2)
            EQUAL(answer->res, UNREAD);
        check_settled("io_uring", way);
        io_uring_cq_advance(&ring, io_uring_cq_ready(&ring));
    }
    io_uring_queue_exit(&ring);
}

TEST_STEADY(every_aio_operation_settles_the_loan)
{
    aio_context_t context = 0;

    OK(syscall(SYS_io_setup, 8, &context));
    for (int way = 0; way < 3; way++) {
        struct iocb request = {.aio_lio_opcode =
                                   (int[]){IOCB_CMD_PREAD, IOCB_CMD_PWRITE, IOCB_CMD_POLL}[way],
                               .aio_fildes = OURS,
                               .aio_buf = way == 2 ? POLLIN : (uintptr_t)data,
                               .aio_nbytes = way == 2 ? 0 : 1};

        lend();
        EQUAL(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}), 1);
        check_settled("aio", way);
    }
}

TEST_STEADY(a_posted_call_settles_the_loan)
{
    const struct flexsc__call *ways[] = {CALL(read, OURS, data, 1), CALL(write, OURS, data, 1),
                                         CALL(poll, (&(struct pollfd){OURS, POLLIN, 0}), 1, 0)};

    for (size_t i = 0; i < LENGTH(ways); i++) {
        pthread_t poster;

        lend();
        EQUAL(pthread_create(&poster, NULL, post_it, (void *)ways[i]), 0);
        /* Unlike a sleep, this does not send the replies. */
        while (pthread_tryjoin_np(poster, NULL))
            sched_yield();
        check_settled("a posted call", (long)i);
    }
}
