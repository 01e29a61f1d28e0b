// SPDX-License-Identifier: MIT
/*
 * Plays the same random calls on two connections. One is never lent. On the other, each burst of
 * calls begins with a loan, and each call takes a random way: through the library or round it, on
 * another thread, in a child, or under another name. The calls move data, set options
 * and file flags, and ask about the state, while the peer and the network interfere. All must give
 * the same results and bytes.
 */
#include <linux/sockios.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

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
    int peer; /* -1 if the call is the peer's own */
};

static struct side *sides, *playing;
static int unread_by_ours, unread_by_peer;
static uint64_t seed;
static int burst, file;
static bool meets_icmp_errors;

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
    const int some_flags[] = {0, 0, 0, 0, MSG_DONTWAIT, MSG_TRUNC, MSG_PEEK, MSG_WAITALL, MSG_OOB};
    int flags = some_flags[below(random, LENGTH(some_flags))];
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
    int flags = (int[]){0, 0, MSG_NOSIGNAL, MSG_NOSIGNAL, MSG_MORE, MSG_EOR}[below(random, 6)];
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

static long query(const struct socket_call *call, uint64_t *random)
{
    int value = 0;

    switch (below(random, 6)) {
    case 0:
        return events_of(call->fd);
    case 1:
        return unread_bytes(call->fd);
    case 2:
        return bytes_written(call->fd);
    case 3:
        return unread_by_diag(call->peer, below(random, 2));
    case 4:
        OK(ioctl(call->fd, SIOCATMARK, &value));
        return value;
    default:
        /* An ICMP error that finds the socket locked is kept apart, and only this would show it. */
        if (!meets_icmp_errors)
            OK(getsockopt(call->fd, SOL_SOCKET, SO_ERROR, &value, &(socklen_t){sizeof(value)}));
        return value;
    }
}

static long change(const struct socket_call *call, uint64_t *random)
{
    uint32_t choice = below(random, 16);

    if (choice == 0)
        return through_libc(shutdown(call->fd, SHUT_WR));
    if (choice < 4)
        return fcntl(call->fd, F_SETFL, O_NONBLOCK | (int[]){0, O_APPEND, O_ASYNC}[choice - 1]);
    if (choice < 8)
        return through_libc(sendfile(call->fd, file, &(off_t){0}, 1 + below(random, 100)));
    return set_random_option(call->fd, random);
}

static void *make_call(void *data)
{
    const struct socket_call *call = data;
    uint64_t random = call->random;
    uint32_t choice = below(&random, 100);

    call->side->result = choice < 36   ? receive(call, &random)
                         : choice < 72 ? transmit(call, &random, unread_by_peer)
                         : choice < 90 ? query(call, &random)
                                       : change(call, &random);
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
    struct socket_call call = {side, side->pair.ours, random, side == &sides[PLAIN] || way < 10,
                               side->pair.peer};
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
    struct socket_call call = {side, side->pair.peer, 0, true, -1};
    uint32_t choice = below(&random, 80);

    side->result = 0;
    if (call.fd < 0)
        return;
    if (choice == 0) {
        side->result = through_libc(shutdown(call.fd, SHUT_WR));
    } else if (choice == 79) {
        side->result = through_libc(send(call.fd, "ab!", 3, MSG_OOB));
    } else if (in_burst || choice > 40) {
        side->result = transmit(&call, &random, unread_by_ours);
    } else if (choice > 2) {
        side->result = receive(&call, &random);
    } else {
        choice == 1 ? reset_by(call.fd) : (void)close(call.fd);
        side->pair.peer = -1;
    }
}

static void play_on_both(uint64_t *random, bool in_burst)
{
    uint64_t choices = split(random);
    bool on_ours = in_burst && below(random, 6);

    unread_by_ours = unread_bytes(sides[PLAIN].pair.ours);
    unread_by_peer = unread_bytes(sides[PLAIN].pair.peer);
    for (playing = sides; playing < sides + 2; playing++) {
        on_ours ? call_on_ours(playing, choices) : call_on_peer(playing, choices, in_burst);
        push(playing->pair.peer);
    }
    if (sides[PLAIN].result != sides[LENT].result || sides[PLAIN].signals != sides[LENT].signals ||
        memcmp(sides[PLAIN].bytes, sides[LENT].bytes, MAX_BYTES) != 0)
        FAIL("seed %lu, burst %d: the plain side got %ld, and the lent one %ld", seed, burst,
             sides[PLAIN].result, sides[LENT].result);
}

static bool sides_agree(void)
{
    return look_alike(sides[LENT].pair.ours, sides[PLAIN].pair.ours) &&
           look_alike(sides[LENT].pair.peer, sides[PLAIN].pair.peer);
}

static void settle(void)
{
    for (int i = 0; i < 2; i++)
        push(sides[i].pair.ours);
    for (int tries = 0; !sides_agree(); tries++) {
        if (tries == SETTLE_TRIES)
            FAIL("seed %lu, burst %d: the sides never look the same", seed, burst);
        usleep(500);
    }
}

/* The first report finds the loan open. TCP ignores one that comes while the loan is being settled.
 */
static void meet_an_icmp_error(void)
{
    for (struct side *side = sides; side < sides + 2; side++)
        while (bytes_written(side->pair.peer) >= 0 &&
               (report_unreachable(side->pair.peer), !(events_of(side->pair.ours) & POLLERR)))
            continue;
}

static void set_up(struct side *side, int family)
{
    int fds[2];

    connected_pair(family, SOCK_STREAM, fds);
    side->pair = (struct pair){fds[0], fds[1]};
    for (int i = 0; i < 2; i++) {
        OK(fcntl(fds[i], F_SETFL, O_NONBLOCK));
        set_option(fds[i], SOL_TCP, TCP_NODELAY, 1);
    }
    if (meets_icmp_errors)
        ask_for_icmp_errors(side->pair.ours);
}

static void play_burst(uint64_t *random)
{
    for (uint32_t left = below(random, 3); left; left--) {
        play_on_both(random, false);
        settle();
    }
    report_by_epoll(sides[LENT].pair.ours);
    for (uint32_t left = 1 + below(random, MAX_CALLS); left; left--)
        play_on_both(random, true);
    if (meets_icmp_errors && sides[PLAIN].pair.peer >= 0 && !below(random, 3))
        meet_an_icmp_error();
    settle();
}

/* Many steps leave a socket that cannot be lent again, so a seed has several connections. */
static void play(void)
{
    uint64_t random = seed * 0x9E3779B97F4A7C15U;

    for (burst = 0; burst < BURSTS;) {
        int family = below(&random, 3) ? AF_INET : AF_INET6;

        meets_icmp_errors = below(&random, 2);
        set_up(&sides[PLAIN], family);
        set_up(&sides[LENT], family);
        do
            play_burst(&random);
        while (++burst < BURSTS && below(&random, 5));
        for (struct side *side = sides; side < sides + 2; side++) {
            OK(close(side->pair.ours));
            close(side->pair.peer);
        }
    }
}

TEST(random_calls_give_the_same_streams_and_errors)
{
    uint64_t first = environment_number("SEED", 1), count = environment_number("SEEDS", 25);
    long sends = counter("ring_sends"), receives = counter("ring_receives");

    sides = (struct side *)OK(
        mmap(NULL, 2 * sizeof(*sides), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    file = (int)OK(open("/bin/echo", O_RDONLY));
    signal(SIGPIPE, count_signal);
    for (seed = first; seed < first + count; seed++)
        play();
    printf("%ld replies and %ld receives were on loan\n", counter("ring_sends") - sends,
           counter("ring_receives") - receives);
    COMPARE(counter("ring_sends") - sends, >, count);
    COMPARE(counter("ring_receives") - receives, >, count);
}
