// SPDX-License-Identifier: MIT
/* The example server on edge-triggered epoll: one epoll_ctl a connection, and no wasted recv. */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../examples/httpd/http.h"

enum {
    MAX_EVENTS = 512
};

struct client {
    bool readable; /* false after a short read, until the next edge */
    bool hung_up;  /* no further edge will come */
    struct http_connection http;
};

static long make_call(struct client *client)
{
    struct http_connection *c = &client->http;
    long result;

    switch (c->call) {
    case HTTP_RECEIVE:
        if (!client->readable && !client->hung_up)
            return -EAGAIN;
        result = recv(c->socket, c->buffer, c->size, 0);
        client->readable = result == (long)c->size;
        break;
    case HTTP_OPEN:
        result = open(c->path, HTTP_OPEN_FLAGS);
        break;
    case HTTP_STAT:
        result = http_fstat(c);
        break;
    case HTTP_READ:
        result = read(c->file, c->buffer, c->size);
        break;
    case HTTP_SENDFILE:
        result = sendfile(c->socket, c->file, NULL, c->size);
        break;
    default:
        result = send(c->socket, c->buffer, c->size, c->send_flags);
    }
    return result < 0 ? -errno : result;
}

static void serve(struct client *client, uint32_t events)
{
    struct http_connection *c = &client->http;

    client->readable |= (events & EPOLLIN) != 0;
    client->hung_up |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
    while (c->call != HTTP_CLOSE) {
        long result = make_call(client);

        if (result == -EAGAIN && c->call != HTTP_OPEN && c->call != HTTP_READ)
            return;
        http_advance(c, result);
        if (c->finished_file >= 0)
            close(c->finished_file);
        c->finished_file = -1;
    }
    close(c->socket);
    free(client);
}

static void watch(int epoll, int fd, uint32_t events, void *data)
{
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {.ptr = data}}))
        err(1, "epoll_ctl");
}

static void accept_all(int epoll, int listener)
{
    for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
        struct client *client = malloc(sizeof(*client));

        if (!client)
            err(1, "malloc");
        client->readable = client->hung_up = false;
        http_begin(&client->http, fd);
        watch(epoll, fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, client);
    }
}

int main(int argc, char **argv)
{
    static struct epoll_event events[MAX_EVENTS];
    int listener = http_listen(argc, argv, SOCK_NONBLOCK);
    int epoll = epoll_create1(EPOLL_CLOEXEC);

    watch(epoll, listener, EPOLLIN, NULL);
    for (;;) {
        int count = epoll_wait(epoll, events, MAX_EVENTS, -1);

        for (int i = 0; i < count; i++) {
            if (events[i].data.ptr)
                serve(events[i].data.ptr, events[i].events);
            else
                accept_all(epoll, listener);
        }
    }
}
