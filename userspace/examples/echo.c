// SPDX-License-Identifier: MIT
/* example-echo PORT: sends each client what it sent. */
#include <err.h>
#include <flexsc.h>
#include <netinet/in.h>
#include <stdlib.h>

struct client {
    struct flexsc_event event;
    int fd;
    bool replying;
    char buffer[4096];
};

static int listener;

/* Receives and sends by turns. A blocking send goes out whole, or fails. */
static void on_transfer(struct flexsc_event *event)
{
    struct client *client = event->data;

    client->replying = !client->replying;
    if (event->ret <= 0) {
        flexsc_close(NULL, client->fd); /* with no event, the result is dropped */
        free(client);
    } else if (client->replying) {
        flexsc_send(event, client->fd, client->buffer, event->ret, MSG_NOSIGNAL);
    } else {
        flexsc_recv(event, client->fd, client->buffer, sizeof(client->buffer), 0);
    }
}

static void on_accept(struct flexsc_event *event)
{
    struct client *client = calloc(1, sizeof(*client));

    if (event->ret < 0 || !client)
        errx(1, "cannot take a client");
    client->fd = (int)event->ret;
    client->event = (struct flexsc_event){.handler = on_transfer, .data = client};
    flexsc_recv(&client->event, client->fd, client->buffer, sizeof(client->buffer), 0);
    flexsc_accept(event, listener, NULL, NULL);
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    struct flexsc_event accepting = {.handler = on_accept};

    if (argc != 2)
        errx(2, "usage: example-echo PORT");
    address.sin_port = htons(strtol(argv[1], NULL, 10));
    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 128))
        err(1, "port %s", argv[1]);
    if (flexsc_init())
        err(1, "flexsc_init");
    flexsc_accept(&accepting, listener, NULL, NULL);
    return flexsc_main_loop() != 0;
}
