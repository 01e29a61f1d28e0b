// SPDX-License-Identifier: MIT
/* A thread echoes bytes over TCP. Exits with 0 if they all come back. */
#include <netinet/in.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

static int listener;

static void *echo(void *unused)
{
    int server = accept(listener, NULL, NULL);
    int epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    char byte;

    epoll_ctl(epoll, EPOLL_CTL_ADD, server, &event);
    while (epoll_wait(epoll, &event, 1, -1) == 1 && read(server, &byte, 1) == 1 &&
           write(server, &byte, 1) == 1)
        continue;
    return unused;
}

int main(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int client = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t length = sizeof(address);
    pthread_t thread;

    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, length) || listen(listener, 1) ||
        getsockname(listener, (struct sockaddr *)&address, &length) ||
        pthread_create(&thread, NULL, echo, NULL) ||
        connect(client, (struct sockaddr *)&address, length))
        return 2;
    for (char sent = 0, byte; sent < 100; sent++)
        if (write(client, &sent, 1) != 1 || read(client, &byte, 1) != 1 || byte != sent)
            return 1;
    close(client);
    return pthread_join(thread, NULL);
}
