// SPDX-License-Identifier: MIT
/* Socket calls behave alike whether they park or hold a thread. */
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include "../support/posted.h"

TEST(sockets_park_if_and_only_if_parking_is_on)
{
    long parked = counter("parked"), threads = counter("threads_created");
    int listener = tcp_listener();
    struct call call;
    char byte;

    start();
    post_blocked(&call, CALL(accept4, listener, 0, 0, SOCK_CLOEXEC));
    int client = tcp_connect(listener), server = (int)await(&call);

    EQUAL(fcntl(server, F_GETFD), FD_CLOEXEC);
    EQUAL(fcntl(server, F_GETFL) & O_NONBLOCK, 0);
    post_blocked(&call, CALL(read, server, &byte, 1));
    close(client);
    EQUAL(await(&call), 0);

    EQUAL(counter("parked") > parked, parking_is_on());
    if (parking_is_on() && !core.remote)
        EQUAL(counter("threads_created"), threads);
}

TEST(a_pending_read_keeps_to_its_own_socket)
{
    struct call call;
    int old[2], new[2];
    char byte = 0;

    start();
    tcp_pair(old);
    tcp_pair(new);
    post_blocked(&call, CALL(read, old[0], &byte, 1));
    EQUAL(run(CALL(dup2, new[0], old[0])), old[0]);

    OK(write(new[1], "n", 1));
    EQUAL(run(CALL(read, old[0], &byte, 1)), 1);
    CHECK(byte == 'n' && !call.done);

    /* The pending read is all that holds the old socket open. */
    EQUAL(poll(&(struct pollfd){old[1], POLLIN, 0}, 1, 0), 0);
    EQUAL(cancel(&call), -EINTR);
    EQUAL(read(old[1], &byte, 1), 0);
}

enum {
    LARGE = 8 << 20
};
static unsigned char large[LARGE];

static void *read_slowly(void *socket)
{
    static unsigned char chunk[64 << 10];
    size_t total = 0;

    for (long count; (count = OK(read(*(int *)socket, chunk, sizeof(chunk)))); total += count) {
        CHECK(total + count <= LARGE && memcmp(chunk, large + total, count) == 0);
        usleep(200);
    }
    EQUAL(total, LARGE);
    return NULL;
}

static void send_large(int fds[2], const struct flexsc__call *what)
{
    pthread_t reader;

    EQUAL(pthread_create(&reader, NULL, read_slowly, &fds[1]), 0);
    EQUAL(run(what), LARGE);
    close(fds[0]);
    pthread_join(reader, NULL);
}

TEST(a_large_send_to_a_slow_reader_is_whole)
{
    struct iovec iov[16];
    int fds[2];

    for (size_t i = 0; i < LARGE; i += 61)
        large[i] = (unsigned char)(i / 61 % 251);
    for (size_t i = 0; i < LENGTH(iov); i++)
        iov[i] = (struct iovec){large + i * LARGE / LENGTH(iov), LARGE / LENGTH(iov)};

    start();
    tcp_pair(fds);
    send_large(fds, CALL(sendto, fds[0], large, LARGE));
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    send_large(fds, CALL(sendmsg, fds[0], (&(struct msghdr){.msg_iov = iov, .msg_iovlen = 16})));
}

TEST(a_cancelled_send_reports_what_it_sent)
{
    long received = 0;
    struct call call;
    int fds[2];

    start();
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    post_blocked(&call, CALL(write, fds[0], large, LARGE));
    COMPARE(cancel(&call), >, 0);
    EQUAL(call.outcome, 0);

    close(fds[0]);
    for (long count; (count = OK(read(fds[1], large, LARGE)));)
        received += count;
    EQUAL(received, call.result);
}

TEST(a_send_cut_short_by_a_reset_leaves_the_error_for_the_next)
{
    struct call call;
    int fds[2], small = 4096;

    start();
    tcp_pair(fds);
    OK(setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &small, sizeof(small)));
    post_blocked(&call, CALL(write, fds[0], large, LARGE));
    close(fds[1]);
    CHECK(await(&call) > 0 && call.result < LARGE);
    COMPARE(run(CALL(sendto, fds[0], "x", 1, MSG_NOSIGNAL)), <, 0);
}

TEST(non_blocking_sockets_and_timeouts_give_eagain)
{
    int fds[2];
    char byte;

    start();
    tcp_pair(fds);
    EQUAL(run(CALL(recvfrom, fds[0], &byte, 1, MSG_DONTWAIT)), -EAGAIN);
    OK(fcntl(fds[0], F_SETFL, O_NONBLOCK));
    EQUAL(run(CALL(read, fds[0], &byte, 1)), -EAGAIN);

    OK(setsockopt(fds[1], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000},
                  sizeof(struct timeval)));
    EQUAL(run(CALL(read, fds[1], &byte, 1)), -EAGAIN);
}

TEST(waitall_and_low_water_marks_wait_for_enough)
{
    struct call call;
    int fds[2], two = 2;
    char bytes[2];

    start();
    for (int use_mark = 0; use_mark < 2; use_mark++) {
        tcp_pair(fds);
        if (use_mark)
            OK(setsockopt(fds[0], SOL_SOCKET, SO_RCVLOWAT, &two, sizeof(two)));
        OK(write(fds[1], "a", 1));
        post_blocked(&call, CALL(recvfrom, fds[0], bytes, 2, use_mark ? 0 : MSG_WAITALL));
        OK(write(fds[1], "bc", 2));
        EQUAL(await(&call), 2);
    }
}

/* The error queue makes the socket poll as ready while it has nothing to receive. */
TEST(a_socket_that_cries_wolf_does_not_spin)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(1), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = (int)OK(socket(AF_INET, SOCK_DGRAM, 0)), on = 1;
    struct call call;
    char byte;

    OK(setsockopt(fd, IPPROTO_IP, IP_RECVERR, &on, sizeof(on)));
    OK(sendto(fd, "x", 1, 0, (struct sockaddr *)&address, sizeof(address)));
    FAILS_WITH(recv(fd, &byte, 1, 0), ECONNREFUSED);

    start();
    post_blocked(&call, CALL(read, fd, &byte, 1));
    OK(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    OK(sendto(fd, "y", 1, 0, (struct sockaddr *)&address, sizeof(address)));
    EQUAL(await(&call), 1);
    EQUAL(byte, 'y');
}

static long first_owner(int column)
{
    char *field = strchr(read_file("/proc/flexsc/owners"), '\n');
    long value = 0;

    for (int i = 0; i <= column; i++)
        value = strtol(field, &field, 10);
    return value;
}

static void hold_idle_connections(const struct flexsc_config *config)
{
    enum {
        BYTES = 3,
        PARKED = 5,
        THREADS = 6
    };
    long count = environment_number("CONNECTIONS", 10000);
    struct call *calls = calloc(count, sizeof(*calls));
    int *fds = calloc(2 * count, sizeof(int)), listener = tcp_listener();
    char byte, cgroup[32];

    CHECK(calls && fds);
    for (long i = 0; i < count; i++) {
        fds[count + i] = tcp_connect(listener);
        fds[i] = (int)OK(accept(listener, NULL, NULL));
    }
    /* From here on the cgroup is charged, which checks the kernel's own figure. */
    snprintf(cgroup, sizeof(cgroup), "idle-%d-%u", getpid(), config->nr_cores);
    write_file(cgroup_file(cgroup, "cgroup.procs"), "0");

    start_with(config);
    for (long i = 0; i < count; i++)
        post(&calls[i], CALL(read, fds[i], &byte, 1));
    EVENTUALLY(flexsc__wait(&core, 0, NULL) == 0 && first_owner(PARKED) == count);

    long charged = read_number(cgroup_file(cgroup, "memory.stat"), "\nkernel ");

    printf("%ld connections: %ld threads, %ld bytes each (%ld charged)\n", count,
           first_owner(THREADS), first_owner(BYTES) / count, charged / count);
    COMPARE(first_owner(THREADS), <, 16);
    COMPARE(first_owner(BYTES) / count, <, 1024);
    COMPARE(charged / count, <, 1024);

    OK(write(fds[2 * count - 1], "x", 1));
    EQUAL(await(&calls[count - 1]), 1);
    flexsc__core_close(&core);
    /* Reset, so that no port lingers. */
    for (long i = 2 * count - 1; i >= 0; i--) {
        setsockopt(fds[i], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        close(fds[i]);
    }
    free(calls);
    free(fds);
}

TEST_ONCE(idle_connections_cost_no_threads_and_little_memory)
{
    unsigned pages = environment_number("CONNECTIONS", 10000) / FLEXSC_ENTRIES_PER_PAGE + 1;

    hold_idle_connections(&(struct flexsc_config){.pages = pages});
    hold_idle_connections(
        &(struct flexsc_config){.pages = pages, .nr_cores = 3, .cores = (unsigned[]){3, 2, 1}});
}
