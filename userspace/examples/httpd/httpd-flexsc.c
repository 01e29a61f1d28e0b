// SPDX-License-Identifier: MIT
/*
 * A static-file server on libflexsc.
 *
 * Sockets stay blocking, and there is no readiness to track: post the call that you need, and its
 * handler runs when it is done. Even open and read of a cold file leave the loop free. Calls that
 * follow from each other are posted as one chain.
 */
#include <err.h>
#include <errno.h>
#include <flexsc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "http.h"

enum {
    /* An idle connection keeps one entry busy, so these serve about 13,000. */
    PAGES = 256,
    STEPS = 4,
    /* With more clients than this, an idle one holds no entry but that of its receive. */
    FEW_CLIENTS = 1024,
    LARGEST_TRANSFER = 1 << 30,
    /* An accept completes once in each turn of the loop. More of them keep up with a burst. */
    ACCEPTS = 16,
    RETRY_NS = 100 * 1000 * 1000,
};

struct client {
    struct flexsc_event event;
    bool owes_result; /* http_advance() has yet to get the last step's result */
    unsigned count;
    struct flexsc_step steps[STEPS];
    struct http_connection http;
};

struct acceptor {
    struct flexsc_event event;
    struct flexsc_timer retry;
};

static int listener, clients;

static void check(int error)
{
    errno = -error;
    if (error)
        err(1, "libflexsc");
}

static struct flexsc_step *add(struct client *client, uint32_t nr, long a0, const void *a1, long a2,
                               long a3)
{
    struct flexsc_step *step = &client->steps[client->count++];

    *step = (struct flexsc_step){.nr = nr, .args = {a0, (long)a1, a2, a3}};
    return step;
}

static void add_next_call(struct client *client)
{
    struct http_connection *c = &client->http;

    switch (c->call) {
    case HTTP_RECEIVE:
        add(client, SYS_recvfrom, c->socket, c->buffer, (long)c->size, 0);
        break;
    case HTTP_OPEN:
        add(client, SYS_openat, AT_FDCWD, c->path, HTTP_OPEN_FLAGS, 0)->flags = FLEXSC_STEP_FORWARD;
        add(client, SYS_fstat, 0, &c->status, 0, 0)->flags = FLEXSC_STEP_TAKE(0);
        break;
    case HTTP_READ:
        add(client, SYS_read, c->file, c->buffer, (long)c->size, 0);
        break;
    case HTTP_SEND:
        add(client, SYS_sendto, c->socket, c->buffer, (long)c->size, c->send_flags);
        break;
    case HTTP_SENDFILE:
        add(client, SYS_sendfile, c->socket, NULL, 0, (long)c->size)->args[1] = c->file;
        break;
    default:
        add(client, SYS_close, c->socket, NULL, 0, 0);
    }
}

/*
 * Whether the next call can join this one's chain. A transfer is whole unless the connection is
 * lost, so what follows it is known in advance. But if another request has come already, parsing it
 * could overwrite the reply before that is sent.
 */
static bool can_look_past(const struct http_connection *c)
{
    return (c->call == HTTP_READ || c->call == HTTP_SEND || c->call == HTTP_SENDFILE) &&
           c->size <= LARGEST_TRANSFER && (!c->keep_alive || c->received == c->request_length);
}

/* A small reply is one chain: header, file, close, and the wait for the next request. */
static void post_chain(struct client *client)
{
    struct http_connection *c = &client->http;

    for (client->count = 0;; http_advance(c, (long)c->size)) {
        if (c->finished_file >= 0)
            add(client, SYS_close, c->finished_file, NULL, 0, 0);
        c->finished_file = -1;
        /* A chain keeps its entries until it ends, so with many clients a receive goes alone. */
        client->owes_result = !client->count || c->call != HTTP_RECEIVE || clients <= FEW_CLIENTS;
        if (!client->owes_result)
            break;
        add_next_call(client);
        if (client->count + 2 > STEPS || !can_look_past(c))
            break;
    }
    check(flexsc_chain(&client->event, client->steps, client->count));
}

static void on_chain_done(struct flexsc_event *event)
{
    struct client *client = event->data;
    struct http_connection *c = &client->http;
    struct flexsc_step *last = &client->steps[client->count - 1];

    /* Close what a chain that ended early has left open. No event is needed for that. */
    if (last->ret == -ECANCELED)
        for (struct flexsc_step *step = client->steps; step <= last; step++)
            if (step->nr == SYS_close && step->ret == -ECANCELED)
                check(flexsc_close(NULL, (int)step->args[0]));

    if (c->call == HTTP_CLOSE) {
        clients--;
        free(client);
        return;
    }
    if (last->nr == SYS_fstat) {
        http_advance(c, last[-1].ret);
        if (c->call == HTTP_STAT)
            http_advance(c, last->ret);
    } else if (client->owes_result || last->ret == -ECANCELED) {
        http_advance(c, last->ret);
    }
    post_chain(client);
}

static void accept_next(struct flexsc_timer *retry)
{
    struct acceptor *acceptor = retry->data;

    check(flexsc_accept(&acceptor->event, listener, NULL, NULL));
}

static void on_accept(struct flexsc_event *event)
{
    struct acceptor *acceptor = event->data;
    struct client *client = event->ret < 0 ? NULL : malloc(sizeof(*client));

    if (!client) {
        /* Out of descriptors or memory: trying again at once would spin. */
        if (event->ret >= 0)
            check(flexsc_close(NULL, (int)event->ret));
        check(flexsc_timer_start(&acceptor->retry, RETRY_NS));
        return;
    }
    clients++;
    client->event = (struct flexsc_event){.handler = on_chain_done, .data = client};
    http_begin(&client->http, (int)event->ret);
    post_chain(client);
    accept_next(&acceptor->retry);
}

static void on_signal(int number)
{
    (void)number;
    flexsc_stop(); // NOLINT(bugprone-signal-handler): it only sets a flag
}

int main(int argc, char **argv)
{
    static struct acceptor acceptors[ACCEPTS];

    listener = http_listen(argc, argv, 0);
    check(flexsc_init_with(&(struct flexsc_config){.pages = PAGES}));
    signal(SIGTERM, on_signal);
    signal(SIGINT, on_signal);

    for (struct acceptor *acceptor = acceptors; acceptor < acceptors + ACCEPTS; acceptor++) {
        acceptor->event = (struct flexsc_event){.handler = on_accept, .data = acceptor};
        acceptor->retry = (struct flexsc_timer){.handler = accept_next, .data = acceptor};
        accept_next(&acceptor->retry);
    }
    check(flexsc_main_loop());
    return 0;
}
