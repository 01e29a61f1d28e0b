// SPDX-License-Identifier: MIT
/* example-proxy PORT ADDRESS PORT [SECONDS]: joins each client to a server, with a timeout. */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <flexsc.h>
#include <stdlib.h>
#include <unistd.h>

#define NS_PER_SECOND 1000000000ULL

/* One direction of a link. It receives and sends by turns. */
struct flow {
    struct flexsc_event event;
    int from, to;
    long length; /* of the data that is being sent */
    bool sending;
    char buffer[16384];
};

struct link {
    struct flow up, down;
    bool failed;
};

static struct sockaddr_in server = {.sin_family = AF_INET};
static uint64_t timeout_ns = 60 * NS_PER_SECOND;
static struct flexsc_event accepting;
static int listener;

/* A descriptor may be closed only when no call is left that could still look it up. */
static void close_if_done(struct link *link)
{
    if (flexsc_pending(&link->up.event) || flexsc_pending(&link->down.event))
        return;
    flexsc_close(NULL, link->up.from);
    flexsc_close(NULL, link->up.to);
    free(link);
}

/* Both ends get a reset, so that neither takes a stream that was cut for a whole one. */
static void fail(struct link *link)
{
    const struct linger reset = {.l_onoff = 1};

    link->failed = true;
    for (int i = 0; i < 2; i++) {
        int fd = i ? link->up.from : link->up.to;

        setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
        flexsc_cancel_fd(fd);
    }
    close_if_done(link);
}

static void receive(struct flow *flow)
{
    flow->sending = false;
    flexsc_recv(&flow->event, flow->from, flow->buffer, sizeof(flow->buffer), 0);
}

static void on_transfer(struct flexsc_event *event)
{
    struct flow *flow = (struct flow *)event;
    struct link *link = event->data;

    if (link->failed) {
        close_if_done(link);
    } else if (event->ret < 0 || (flow->sending && event->ret < flow->length)) {
        fail(link);
    } else if (flow->sending) {
        receive(flow);
    } else if (event->ret > 0) {
        flow->sending = true;
        flow->length = event->ret;
        flexsc_send(event, flow->to, flow->buffer, flow->length, MSG_NOSIGNAL);
        flexsc_cancel_after(event, timeout_ns);
    } else {
        shutdown(flow->to, SHUT_WR);
        close_if_done(link);
    }
}

static void on_connect(struct flexsc_event *event)
{
    struct link *link = event->data;

    if (event->ret < 0) {
        errno = (int)-event->ret;
        warn("cannot connect");
        fail(link);
        return;
    }
    event->handler = on_transfer;
    receive(&link->up);
    receive(&link->down);
}

static void join(int client)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    struct link *link = fd < 0 ? NULL : malloc(sizeof(*link));

    if (!link) {
        warn("cannot take a client");
        close(client);
        close(fd);
        return;
    }
    *link = (struct link){
        .up = {.event = {.handler = on_connect, .data = link}, .from = client, .to = fd},
        .down = {.event = {.handler = on_transfer, .data = link}, .from = fd, .to = client},
    };
    flexsc_connect(&link->up.event, fd, (struct sockaddr *)&server, sizeof(server));
    flexsc_cancel_after(&link->up.event, timeout_ns);
}

static void accept_next(struct flexsc_timer *timer)
{
    (void)timer;
    flexsc_accept(&accepting, listener, NULL, NULL);
}

/* An error most often means a lack of descriptors, so pause before trying again. */
static void on_accept(struct flexsc_event *event)
{
    static struct flexsc_timer pause = {.handler = accept_next};

    if (event->ret < 0) {
        flexsc_timer_start(&pause, NS_PER_SECOND / 10);
        return;
    }
    join((int)event->ret);
    accept_next(NULL);
}

static long number(const char *text, long most)
{
    char *end;
    long value = strtol(text, &end, 10);

    if (*end || value < 1 || value > most)
        errx(2, "%s is not a number from 1 to %ld", text, most);
    return value;
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET};

    if (argc < 4 || argc > 5 || inet_pton(AF_INET, argv[2], &server.sin_addr) != 1)
        errx(2, "usage: example-proxy PORT ADDRESS PORT [SECONDS]");
    address.sin_port = htons(number(argv[1], UINT16_MAX));
    server.sin_port = htons(number(argv[3], UINT16_MAX));
    if (argc == 5)
        timeout_ns = number(argv[4], INT32_MAX) * NS_PER_SECOND;

    listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, SOMAXCONN))
        err(1, "port %s", argv[1]);
    if (flexsc_init())
        err(1, "flexsc_init");
    accepting.handler = on_accept;
    accept_next(NULL);
    errno = -flexsc_main_loop();
    err(1, "flexsc_main_loop");
}
