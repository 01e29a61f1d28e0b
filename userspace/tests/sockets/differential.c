// SPDX-License-Identifier: MIT
/*
 * Plays the same random calls on two connections. One is never lent. On the other, each burst of
 * calls begins with a loan, and each call takes a random way: through the library or round it, on
 * another thread, in a child, or under another name. All must give the same results and bytes.
 */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "../fuzz/fuzz.h"
#include "raw.h"
#include "sockets.h"

enum {
    PLAIN,
    LENT,
    /* In flight at most, so that no buffer fills. */
    MAX_BYTES = 4 * ROOM,
    BURSTS = 20,
    MAX_CALLS = 6,
    SETTLE_TRIES = 20000,
    ALL_EVENTS = POLLIN | POLLOUT | POLLPRI | POLLRDHUP,
};

/* Shared with children. */
struct side {
    struct pair pair;
    char bytes[MAX_BYTES];
    long signals, result;
};

struct socket_call {
    struct side *side;
    int fd;
    uint64_t random;
    bool round_the_library;
};

static struct side *sides, *playing;
static int unread_by_ours, unread_by_peer;
static uint64_t seed;
static int burst;

static void count_signal(int number)
{
    (void)number;
    playing->signals++;
}

static long through_libc(long result)
{
    return result < 0 ? -errno : result;
}

static size_t some_length(uint64_t *random)
{
    return 1 + below(random, below(random, 4) ? 40 : ROOM + ROOM / 2);
}

static long receive(const struct socket_call *call, uint64_t *random)
{
    size_t length = some_length(random);
    char *to = call->side->bytes;
    struct iovec parts[] = {{to, length / 3}, {NULL, 0}, {to + length / 3, length - length / 3}};
    int flags = (int[]){0, 0, 0, MSG_DONTWAIT, MSG_TRUNC, MSG_PEEK, MSG_WAITALL}[below(random, 7)];
    uint32_t choice = below(random, 4);

    if (call->round_the_library)
        return RAW(SYS_recvfrom, call->fd, to, length, choice < 2 ? 0 : flags);
    if (choice < 2)
        return through_libc(choice ? readv(call->fd, parts, 3) : read(call->fd, to, length));
    return through_libc(
        choice == 2 ? recvmsg(call->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, flags)
                    : recv(call->fd, to, length, flags));
}

static long transmit(const struct socket_call *call, uint64_t *random, int unread)
{
    size_t length = some_length(random);
    char *from = call->side->bytes;
    struct iovec parts[] = {{from, length / 2}, {from + length / 2, length - length / 2}};
    int flags = below(random, 2) ? MSG_NOSIGNAL : 0;
    uint32_t choice = below(random, 4);

    if (unread + length > MAX_BYTES)
        return 0;
    fill(from, below(random, 1 << 20), length);
    if (call->round_the_library)
        return RAW(SYS_sendto, call->fd, from, length, choice < 2 ? 0 : flags);
    if (choice < 2)
        return through_libc(choice ? writev(call->fd, parts, 2) : write(call->fd, from, length));
    return through_libc(
        choice == 2 ? sendmsg(call->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, flags)
                    : send(call->fd, from, length, flags));
}

static long look(int fd, bool at_events)
{
    struct pollfd one = {fd, ALL_EVENTS, 0};
    int unread = 0;

    if (fd >= 0)
        OK(at_events ? poll(&one, 1, 0) : ioctl(fd, FIONREAD, &unread));
    return at_events ? one.revents : unread;
}

static void *make_call(void *data)
{
    const struct socket_call *call = data;
    uint64_t random = call->random;
    uint32_t choice = below(&random, 128);

    call->side->result = choice < 56    ? receive(call, &random)
                         : choice < 112 ? transmit(call, &random, unread_by_peer)
                         : choice < 127 ? look(call->fd, choice % 2)
                                        : through_libc(shutdown(call->fd, SHUT_WR));
    return NULL;
}

static void write_from_another_program(struct side *side)
{
    posix_spawn_file_actions_t actions;
    pid_t child;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, side->pair.ours, STDOUT_FILENO);
    posix_spawn_file_actions_addclose(&actions, STDERR_FILENO);
    EQUAL(posix_spawn(&child, "/bin/echo", &actions, NULL, (char *[]){"echo", "hi", NULL}, NULL),
          0);
    posix_spawn_file_actions_destroy(&actions);
    side->result = reap_child(child);
}

static void call_on_ours(struct side *side, uint64_t random)
{
    uint32_t way = below(&random, 100);
    struct socket_call call = {side, side->pair.ours, random, side == &sides[PLAIN] || way < 10};
    pthread_t thread;
    pid_t child;

    if (way == 10) {
        write_from_another_program(side);
    } else if (call.round_the_library || way >= 25) {
        make_call(&call);
    } else if (way < 16) {
        EQUAL(pthread_create(&thread, NULL, make_call, &call), 0);
        EQUAL(pthread_join(thread, NULL), 0);
    } else if (way < 18) {
        if (!(child = (pid_t)OK(fork())))
            _exit(make_call(&call) != NULL);
        EQUAL(reap_child(child), 0);
    } else {
        /* The old number is then free for the next hand-over. */
        call.fd = way % 2 ? pass_to_self(side->pair.ours) : (int)OK(dup(side->pair.ours));
        OK(close(side->pair.ours));
        side->pair.ours = call.fd;
        make_call(&call);
    }
}

/* While a reply may still be on loan, only what cannot depend on its having arrived. */
static void call_on_peer(struct side *side, uint64_t random, bool in_burst)
{
    struct socket_call call = {side, side->pair.peer, 0, true};
    uint32_t choice = below(&random, 80);

    side->result = 0;
    if (call.fd < 0)
        return;
    if (choice == 0) {
        side->result = through_libc(shutdown(call.fd, SHUT_WR));
    } else if (in_burst || choice > 40) {
        side->result = transmit(&call, &random, unread_by_ours);
    } else if (choice > 2) {
        side->result = receive(&call, &random);
    } else {
        choice == 1 ? reset_by(call.fd) : (void)close(call.fd);
        side->pair.peer = -1;
    }
}

/* Or how soon bytes arrive would depend on when the last ones were acknowledged. */
static void await_sending(int fd)
{
    int unsent = 0;

    EVENTUALLY(fd < 0 || (look(fd, true) & POLLHUP) || ioctl(fd, SIOCOUTQNSD, &unsent) || !unsent);
}

static void play_on_both(uint64_t *random, bool in_burst)
{
    uint64_t choices = (uint64_t)below(random, UINT32_MAX) * 0x9E3779B97F4A7C15U;
    bool on_ours = in_burst && below(random, 6);

    unread_by_ours = (int)look(sides[PLAIN].pair.ours, false);
    unread_by_peer = (int)look(sides[PLAIN].pair.peer, false);
    for (playing = sides; playing < sides + 2; playing++) {
        on_ours ? call_on_ours(playing, choices) : call_on_peer(playing, choices, in_burst);
        await_sending(playing->pair.peer);
    }
    if (sides[PLAIN].result != sides[LENT].result || sides[PLAIN].signals != sides[LENT].signals ||
        memcmp(sides[PLAIN].bytes, sides[LENT].bytes, MAX_BYTES) != 0)
        FAIL("seed %lu, burst %d: the plain side got %ld, and the lent one %ld", seed, burst,
             sides[PLAIN].result, sides[LENT].result);
}

static bool sides_agree(void)
{
    for (int events = 0; events < 2; events++)
        if (look(sides[LENT].pair.ours, events) != look(sides[PLAIN].pair.ours, events) ||
            look(sides[LENT].pair.peer, events) != look(sides[PLAIN].pair.peer, events))
            return false;
    return true;
}

static void settle(void)
{
    for (int i = 0; i < 2; i++)
        await_sending(sides[i].pair.ours);
    for (int tries = 0; !sides_agree(); tries++) {
        if (tries == SETTLE_TRIES)
            FAIL("seed %lu, burst %d: the sides never look the same", seed, burst);
        usleep(500);
    }
}

static void set_up(struct side *side)
{
    side->pair = new_pair();
    for (int i = 0; i < 2; i++) {
        int fd = i ? side->pair.ours : side->pair.peer;

        OK(fcntl(fd, F_SETFL, O_NONBLOCK));
        OK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    }
}

/* Unlike borrow(), this takes it that a socket which has ended is not lent. */
static void report_by_epoll(int fd)
{
    int epoll = (int)OK(epoll_create1(EPOLL_CLOEXEC));
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT};

    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
    EQUAL(epoll_wait(epoll, &event, 1, 0), 1);
    OK(close(epoll));
}

static void play(void)
{
    uint64_t random = seed * 0x9E3779B97F4A7C15U;

    set_up(&sides[PLAIN]);
    set_up(&sides[LENT]);
    for (burst = 0; burst < BURSTS; burst++) {
        for (uint32_t left = below(&random, 3); left; left--) {
            play_on_both(&random, false);
            settle();
        }
        report_by_epoll(sides[LENT].pair.ours);
        for (uint32_t left = 1 + below(&random, MAX_CALLS); left; left--)
            play_on_both(&random, true);
        settle();
    }
    for (struct side *side = sides; side < sides + 2; side++) {
        OK(close(side->pair.ours));
        close(side->pair.peer);
    }
}

TEST(random_calls_give_the_same_streams_and_errors)
{
    uint64_t first = environment_number("SEED", 1), count = environment_number("SEEDS", 25);
    long sends = counter("ring_sends"), receives = counter("ring_receives");

    sides = (struct side *)OK(
        mmap(NULL, 2 * sizeof(*sides), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    signal(SIGPIPE, count_signal);
    for (seed = first; seed < first + count; seed++)
        play();
    printf("%ld replies and %ld receives were on loan\n", counter("ring_sends") - sends,
           counter("ring_receives") - receives);
    COMPARE(counter("ring_sends") - sends, >, count / 2);
    COMPARE(counter("ring_receives") - receives, >, count / 2);
}
