// SPDX-License-Identifier: MIT
/*
 * A static-file server on libflexsc.
 *
 * Sockets stay blocking, and there is no readiness to track: post the call that you need, and its
 * handler runs when it is done. Even open and read of a cold file leave the loop free.
 */
#include <err.h>
#include <errno.h>
#include <flexsc.h>
#include <signal.h>
#include <stdlib.h>

#include "http.h"

enum {
    /* Each connection keeps one entry busy, so these serve about 16,000. */
    PAGES = 256,
    /* An accept completes once in each turn of the loop. More of them keep up with a burst. */
    ACCEPTS = 16,
    RETRY_NS = 100 * 1000 * 1000,
};

struct client {
    struct flexsc_event event;
    struct http_connection http;
};

struct acceptor {
    struct flexsc_event event;
    struct flexsc_timer retry;
};

static int listener;

static void check(int error)
{
    errno = -error;
    if (error)
        err(1, "libflexsc");
}

static int post_next_call(struct client *client)
{
    struct http_connection *c = &client->http;
    struct flexsc_event *event = &client->event;
    int socket = c->socket;

    switch (c->call) {
    case HTTP_RECEIVE:
        return flexsc_recv(event, socket, c->buffer, c->size, 0);
    case HTTP_OPEN:
        return flexsc_open(event, c->path, HTTP_OPEN_FLAGS, 0);
    case HTTP_STAT:
        return flexsc_fstat(event, c->file, &c->status);
    case HTTP_READ:
        return flexsc_read(event, c->file, c->buffer, c->size);
    case HTTP_SEND:
        return flexsc_send(event, socket, c->buffer, c->size, c->send_flags);
    case HTTP_SENDFILE:
        return flexsc_sendfile(event, socket, c->file, NULL, c->size);
    default:
        free(client);
        return flexsc_close(NULL, socket);
    }
}

static void on_call_done(struct flexsc_event *event)
{
    struct client *client = event->data;

    http_advance(&client->http, event->ret);
    if (client->http.finished_file >= 0) {
        /* Nobody needs the result, so there is no event. */
        check(flexsc_close(NULL, client->http.finished_file));
        client->http.finished_file = -1;
    }
    check(post_next_call(client));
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
    client->event = (struct flexsc_event){.handler = on_call_done, .data = client};
    http_begin(&client->http, (int)event->ret);
    check(post_next_call(client));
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
