// SPDX-License-Identifier: MIT
/* With FLEXSC_CORES, a network core prepares the rounds. Without, these hold for plain loans. */
#include <sys/eventfd.h>

#include "sockets.h"

enum {
    CONNECTIONS = 24,
    LONGEST_REQUEST = 300,
    OFFERS = 40,
    ROUNDS = 200,
    SENDERS = 6, /* in an average round. A round that is too slow outlasts its offer. */
};

static struct connection {
    struct pair pair;
    size_t sent, received, echoed;
    uint32_t generation; /* of its entry in the epoll */
} connections[CONNECTIONS];
static int epoll;
static long offers_before;
static uint64_t random_state = 1;

static bool has_network_core(void)
{
    return getenv("FLEXSC_CORES");
}

static void watch(int operation, uint32_t index)
{
    struct connection *c = &connections[index];
    struct epoll_event event = {EPOLLIN, {.u64 = (uint64_t)++c->generation << 32 | index}};

    OK(epoll_ctl(epoll, operation, c->pair.ours, &event));
}

static void open_connection(uint32_t index)
{
    connections[index] =
        (struct connection){new_pair(), .generation = connections[index].generation};
    watch(EPOLL_CTL_ADD, index);
}

static void start_serving(void)
{
    offers_before = counter("offers_taken");
    epoll = (int)OK(epoll_create1(0));
    for (uint32_t i = 0; i < CONNECTIONS; i++)
        open_connection(i);
}

/* On a busy machine the network core is often late, so this waits for a number of its rounds. */
static bool goes_on(int round)
{
    long wanted = offers_before + environment_number("OFFERS", OFFERS);

    /* Reading the counter is slow too, so most rounds go without. */
    return round < environment_number("CYCLES", ROUNDS) ||
           (has_network_core() && (round % 8 || counter("offers_taken") < wanted));
}

static void send_requests(void)
{
    long senders = environment_number("SENDERS", SENDERS);
    char request[LONGEST_REQUEST];

    for (struct connection *c = connections; c < connections + CONNECTIONS; c++) {
        size_t length = 1 + below(&random_state, sizeof(request));

        if (below(&random_state, CONNECTIONS) >= senders || c->sent - c->echoed > ROOM)
            continue;
        fill(request, c->sent, length);
        c->sent += OK(write(c->pair.peer, request, length));
    }
}

/* An event has to be of the entry as it is now, and its socket has to have bytes. */
static void echo(struct epoll_event event)
{
    struct connection *c = &connections[(uint32_t)event.data.u64];
    char request[2 * LONGEST_REQUEST];
    size_t room = 1 + below(&random_state, sizeof(request));

    EQUAL(event.events, EPOLLIN);
    EQUAL(event.data.u64 >> 32, c->generation);
    long length = OK(recv(c->pair.ours, request, room, MSG_DONTWAIT));

    COMPARE(length, >, 0);
    c->received += OK(write(c->pair.ours, request, length));
}

static void check_replies(struct connection *c)
{
    expect_stream(c->pair.peer, c->echoed, c->received - c->echoed);
    c->echoed = c->received;
}

/* The requests come while a round is held, so that the network core finds them. */
static bool serve_round(int other)
{
    struct epoll_event events[CONNECTIONS + 1];
    bool has_other = false;

    for (int i = 0, count = (int)OK(epoll_wait(epoll, events, LENGTH(events), 0)); i < count; i++)
        if (other >= 0 && events[i].data.u64 == UINT64_MAX)
            has_other = true;
        else
            echo(events[i]);
    send_requests();
    if (!below(&random_state, 4))
        check_replies(&connections[below(&random_state, CONNECTIONS)]);
    return has_other;
}

static void finish_serving(void)
{
    struct epoll_event event;

    for (struct connection *c = connections; c < connections + CONNECTIONS; c++) {
        while (c->received < c->sent)
            if (OK(epoll_wait(epoll, &event, 1, -1)))
                echo(event);
        check_replies(c);
    }
    EQUAL(epoll_wait(epoll, &event, 1, 0), 0);
}

static void change_a_connection(void)
{
    uint32_t index = below(&random_state, CONNECTIONS);
    struct connection *c = &connections[index];
    char request[ROOM];

    switch (below(&random_state, 12)) {
    case 0:
        watch(EPOLL_CTL_MOD, index);
        break;
    case 1:
        OK(epoll_ctl(epoll, EPOLL_CTL_DEL, c->pair.ours, NULL));
        serve_round(-1);
        c->generation++;
        serve_round(-1);
        watch(EPOLL_CTL_ADD, index);
        break;
    case 2:
        OK(close(c->pair.ours));
        OK(close(c->pair.peer));
        open_connection(index);
        break;
    case 3:
        for (long length;
             (length = recv(c->pair.ours, request, sizeof(request), MSG_DONTWAIT)) > 0;)
            c->received += OK(write(c->pair.ours, request, length));
        break;
    default:
        break;
    }
}

TEST(each_event_is_true_whatever_has_changed_since_it_was_prepared)
{
    start_serving();
    for (int round = 0; goes_on(round); round++) {
        serve_round(-1);
        change_a_connection();
    }
    finish_serving();
}

TEST(an_event_of_another_kind_of_file_is_never_late)
{
    int doorbell = (int)OK(eventfd(0, 0));
    eventfd_t rings;

    start_serving();
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, doorbell,
                 &(struct epoll_event){EPOLLIN, {.u64 = UINT64_MAX}}));
    for (int round = 0; goes_on(round); round++) {
        CHECK(!serve_round(doorbell));
        if (round % 4)
            continue;
        OK(eventfd_write(doorbell, 1));
        CHECK(serve_round(doorbell));
        OK(eventfd_read(doorbell, &rings));
    }
    finish_serving();
}

TEST(another_epoll_under_the_same_number_gets_none_of_the_events)
{
    int empty = (int)OK(epoll_create1(0));
    struct epoll_event events[CONNECTIONS];

    start_serving();
    int kept = (int)OK(dup(epoll));

    for (int round = 0; goes_on(round); round++) {
        serve_round(-1);
        if (round % 4)
            continue;
        if (round % 8)
            OK(dup2(empty, epoll));
        EQUAL(epoll_wait(round % 8 ? epoll : empty, events, LENGTH(events), 0), 0);
        OK(dup2(kept, epoll));
    }
    finish_serving();
}

enum {
    SUBJECT = 2, /* the entries below this keep the offers coming */
    TRIALS = 48,
    LATEST_WAIT = 3,
};

static void add_entry(int fd, uint32_t events, uint32_t name)
{
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {.u32 = name}}));
}

/* Returns a bit for each entry that has been reported with `wanted`. */
static uint32_t wait_for_entries(uint32_t wanted)
{
    struct epoll_event events[8];
    uint32_t names = 0;

    for (int i = 0, count = (int)OK(epoll_wait(epoll, events, LENGTH(events), 0)); i < count; i++)
        names |= !!(events[i].events & wanted) << events[i].data.u32;
    return names;
}

/* Two sockets that are never read take turns, so each is on offer while the other is held. */
static void let_offers_flow(void)
{
    for (int i = 0; i < SUBJECT; i++)
        recv(connections[i].pair.ours, &(char){0}, 1, MSG_DONTWAIT);
    for (int i = 0; i < SUBJECT; i++) {
        send_text(connections[i].pair.peer, "x");
        wait_for_entries(EPOLLIN);
    }
}

/* `trial` adds its entries, lets the offers flow, causes an event and expects it. */
static void repeat_among_offers(void (*trial)(struct pair subject))
{
    epoll = (int)OK(epoll_create1(0));
    for (int i = 0; i < SUBJECT; i++) {
        connections[i].pair = new_pair();
        add_entry(connections[i].pair.ours, EPOLLIN, i);
    }
    for (long left = environment_number("CYCLES", TRIALS); left; left--) {
        struct pair subject = new_pair();

        trial(subject);
        OK(close(subject.ours));
        OK(close(subject.peer));
    }
}

static void expect_soon(uint32_t wanted, uint32_t names)
{
    for (int i = 0; i < LATEST_WAIT; i++)
        names &= ~wait_for_entries(wanted);
    EQUAL(names, 0);
}

static void send_to_a_closed_number(struct pair subject)
{
    int number = (int)OK(dup(subject.ours));

    add_entry(number, EPOLLIN, SUBJECT);
    OK(close(number));
    let_offers_flow();
    send_text(subject.peer, "x");
    expect_soon(EPOLLIN, 1 << SUBJECT);
}

TEST(an_entry_that_outlives_its_descriptor_is_at_most_two_waits_late)
{
    repeat_among_offers(send_to_a_closed_number);
}

static void end_a_stream_on_offer(struct pair subject)
{
    add_entry(subject.ours, EPOLLIN | EPOLLRDHUP, SUBJECT);
    let_offers_flow();
    send_text(subject.peer, "x");
    OK(shutdown(subject.peer, SHUT_WR));
    expect_soon(EPOLLRDHUP, 1 << SUBJECT);
}

TEST(the_end_of_a_stream_is_at_most_two_waits_late)
{
    repeat_among_offers(end_a_stream_on_offer);
}

static void send_to_two_entries(struct pair subject)
{
    int second = (int)OK(dup(subject.ours));

    add_entry(subject.ours, EPOLLIN, SUBJECT);
    add_entry(second, EPOLLIN, SUBJECT + 1);
    let_offers_flow();
    send_text(subject.peer, "x");
    expect_soon(EPOLLIN, 3 << SUBJECT);
    OK(close(second));
}

TEST(a_second_entry_for_a_socket_is_at_most_two_waits_late)
{
    repeat_among_offers(send_to_two_entries);
}

TEST(the_network_cores_thread_ends_when_idle_and_comes_back)
{
    for (int time = 0; time < 2; time++) {
        start_serving();
        for (int round = ROUNDS - 1; goes_on(round); round++)
            serve_round(-1);
        serve_round(-1);
        finish_serving();
        EVENTUALLY(live_syscall_threads() == 0);
    }
}
