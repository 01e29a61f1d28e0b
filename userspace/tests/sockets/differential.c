// SPDX-License-Identifier: MIT
/*
 * Plays the same random calls on a plain connection and on an exposed one.
 *
 * The rings lag a little, as a network does. So after each call the exposed side may take time to
 * look like the plain one. Every call must then give the same result, error and bytes.
 */
#include <netinet/tcp.h>
#include <sys/uio.h>

#include "../fuzz/fuzz.h"
#include "sockets.h"

enum {
    PLAIN,
    EXPOSED,
    /* In flight at most, so that no buffer fills. Those of the two sides differ in size. */
    MAX_BYTES = RING - 1,
    MAX_STEPS = 60,
    SETTLE_TRIES = 20000,
    ALL_EVENTS = POLLIN | POLLOUT | POLLPRI | POLLRDHUP,
};

struct side {
    struct pair pair;
    int epoll;
    char bytes[MAX_BYTES];
    long signals;
};

struct view {
    int events, unread, selected;
};

static struct side sides[2], *playing;
static uint64_t seed;
static int step;

static void count_signal(int number)
{
    (void)number;
    playing->signals++;
}

static struct view view_of(int fd)
{
    struct pollfd one = {fd, ALL_EVENTS, 0};
    struct view view = {0};
    fd_set sets[3];

    if (fd < 0)
        return view;
    for (int i = 0; i < 3; i++) {
        FD_ZERO(&sets[i]);
        FD_SET(fd, &sets[i]);
    }
    OK(poll(&one, 1, 0));
    OK(ioctl(fd, FIONREAD, &view.unread));
    view.selected = (int)OK(select(fd + 1, &sets[0], &sets[1], &sets[2], &(struct timeval){0}));
    view.events = one.revents;
    return view;
}

static bool sides_agree(void)
{
    struct {
        struct view ours, peer;
        uint32_t events;
    } seen[2];

    for (int i = 0; i < 2; i++) {
        struct epoll_event event = {0};

        OK(epoll_wait(sides[i].epoll, &event, 1, 0));
        seen[i].events = event.events;
        seen[i].ours = view_of(sides[i].pair.ours);
        seen[i].peer = view_of(sides[i].pair.peer);
    }
    return memcmp(&seen[PLAIN], &seen[EXPOSED], sizeof(*seen)) == 0;
}

static void settle(void)
{
    for (int tries = 0; !sides_agree(); tries++) {
        if (tries == SETTLE_TRIES)
            FAIL("seed %lu, step %d: the sides never look the same", seed, step);
        usleep(500);
    }
}

static long receive(int fd, char *to, size_t length, uint64_t *random)
{
    struct iovec parts[] = {{to, length / 3}, {NULL, 0}, {to + length / 3, length - length / 3}};
    int flags = (int[]){0, MSG_TRUNC, MSG_DONTWAIT, MSG_PEEK}[below(random, 4)];

    switch (below(random, 4)) {
    case 0:
        return read(fd, to, length);
    case 1:
        return readv(fd, parts, 3);
    case 2:
        return recvmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, flags);
    default:
        return recv(fd, to, length, flags);
    }
}

static long transmit(int fd, char *from, size_t length, uint64_t *random)
{
    struct iovec parts[] = {{from, length / 2}, {from + length / 2, length - length / 2}};
    int flags = below(random, 2) ? MSG_NOSIGNAL : 0;

    fill(from, below(random, 1 << 20), length);
    switch (below(random, 4)) {
    case 0:
        return write(fd, from, length);
    case 1:
        return writev(fd, parts, 2);
    case 2:
        return sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, flags);
    default:
        return send(fd, from, length, flags);
    }
}

/* These end a connection's time on the rings, or its life. */
static long upset(struct side *side, int *fd, uint64_t *random)
{
    int closed = *fd, error = 0;

    switch (below(random, 8)) {
    case 0:
        reset_by(*fd);
        *fd = -1;
        return 0;
    case 1:
    case 2:
        *fd = -1;
        return close(closed);
    case 3:
        return close(dup(*fd));
    case 4:
        OK(getsockopt(*fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)}));
        return error;
    case 5:
        return recv(*fd, side->bytes, 10, MSG_WAITALL);
    default:
        return shutdown(*fd, SHUT_WR);
    }
}

static long act(struct side *side, uint64_t random, int room[2])
{
    bool ours = below(&random, 2);
    int *fd = ours ? &side->pair.ours : &side->pair.peer;
    int length = 1 + (int)below(&random, below(&random, 2) ? 40 : MAX_BYTES);
    uint32_t choice = below(&random, 24), events = below(&random, 1 << 14) & ALL_EVENTS;

    playing = side;
    if (*fd < 0)
        return 0;
    if (choice < 10)
        return receive(*fd, side->bytes, length, &random);
    if (choice < 20)
        return length > room[ours] ? 0 : transmit(*fd, side->bytes, length, &random);
    if (choice < 22 && side->pair.ours >= 0)
        return epoll_ctl(side->epoll, 1 + (int)below(&random, 3), side->pair.ours,
                         &(struct epoll_event){.events = events});
    return upset(side, fd, &random);
}

static void set_up(struct side *side, struct pair pair)
{
    side->pair = pair;
    side->epoll = (int)OK(epoll_create1(0));
    for (int *fd = &side->pair.ours; fd; fd = fd == &side->pair.ours ? &side->pair.peer : NULL) {
        OK(fcntl(*fd, F_SETFL, O_NONBLOCK));
        OK(setsockopt(*fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    }
}

static void play(void)
{
    uint64_t random = seed * 0x9E3779B97F4A7C15U;

    set_up(&sides[PLAIN], plain_pair());
    set_up(&sides[EXPOSED], exposed_pair());
    for (step = 0; step < MAX_STEPS; step++) {
        const struct pair *plain = &sides[PLAIN].pair;
        int room[] = {MAX_BYTES - view_of(plain->ours).unread,
                      MAX_BYTES - view_of(plain->peer).unread};
        uint64_t choices = (uint64_t)below(&random, UINT32_MAX) * 0x9E3779B97F4A7C15U;
        long results[2];

        for (int i = 0; i < 2; i++)
            if ((results[i] = act(&sides[i], choices, room)) == -1)
                results[i] = -errno;
        if (results[PLAIN] != results[EXPOSED] || sides[PLAIN].signals != sides[EXPOSED].signals ||
            memcmp(sides[PLAIN].bytes, sides[EXPOSED].bytes, MAX_BYTES) != 0)
            FAIL("seed %lu, step %d: the plain side got %ld, and the exposed one %ld", seed, step,
                 results[PLAIN], results[EXPOSED]);
        settle();
    }
    for (struct side *side = sides; side < sides + 2; side++) {
        close(side->pair.ours);
        close(side->pair.peer);
        OK(close(side->epoll));
    }
}

TEST(random_calls_give_the_same_streams_and_errors)
{
    uint64_t first = environment_number("SEED", 1), count = environment_number("SEEDS", 25);
    long sends = counter("ring_sends"), receives = counter("ring_receives");

    signal(SIGPIPE, count_signal);
    for (seed = first; seed < first + count; seed++)
        play();
    COMPARE(counter("ring_sends") - sends, >, count);
    COMPARE(counter("ring_receives") - receives, >, count);
}
