// SPDX-License-Identifier: MIT
/*
 * The example server as an ordinary pthreads program, with a thread for each connection and calls
 * that block. It knows nothing of FlexSC: run it under flexsc-threads.
 *
 * A thread whose connection has ended waits for the next one, so threads are made only while the
 * number of connections is rising.
 */
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "http.h"

enum {
    STACK_SIZE = 128 << 10,
    /* A thread that finds this many others waiting for a connection exits. */
    MAX_SPARE_THREADS = 1024,
    RETRY_US = 100 * 1000,
};

static int listener;
static pthread_attr_t attributes;
static atomic_int spare_threads = 1;

static long make_call(struct http_connection *c)
{
    switch (c->call) {
    case HTTP_RECEIVE:
        return recv(c->socket, c->buffer, c->size, 0);
    case HTTP_OPEN:
        return open(c->path, HTTP_OPEN_FLAGS);
    case HTTP_STAT:
        return http_fstat(c);
    case HTTP_READ:
        return read(c->file, c->buffer, c->size);
    case HTTP_SENDFILE:
        return sendfile(c->socket, c->file, NULL, c->size);
    default:
        return send(c->socket, c->buffer, c->size, c->send_flags);
    }
}

static void serve(int socket)
{
    struct http_connection c;

    for (http_begin(&c, socket); c.call != HTTP_CLOSE; c.finished_file = -1) {
        long result = TEMP_FAILURE_RETRY(make_call(&c));

        http_advance(&c, result < 0 ? -errno : result);
        if (c.finished_file >= 0)
            close(c.finished_file);
    }
    close(socket);
}

static int await_client(void)
{
    int socket;

    /* Without descriptors or memory, trying again at once would spin. */
    while ((socket = accept(listener, NULL, NULL)) < 0)
        if (errno != EINTR && errno != ECONNABORTED)
            usleep(RETRY_US);
    return socket;
}

static void *serve_clients(void *unused)
{
    pthread_t thread;

    for (;;) {
        int socket = await_client();

        /* If no thread can be made, new clients wait until a connection ends. */
        if (--spare_threads == 0) {
            spare_threads++;
            if (pthread_create(&thread, &attributes, serve_clients, NULL))
                spare_threads--;
        }
        serve(socket);
        if (spare_threads >= MAX_SPARE_THREADS)
            return unused;
        spare_threads++;
    }
}

int main(int argc, char **argv)
{
    listener = http_listen(argc, argv, 0);
    if (pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, STACK_SIZE) ||
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED))
        errx(1, "cannot set the threads' attributes");
    pthread_exit(serve_clients(NULL));
}
