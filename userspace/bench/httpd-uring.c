// SPDX-License-Identifier: MIT
/*
 * The example server on io_uring, tuned: one io_uring_enter for each turn of the loop,
 * SINGLE_ISSUER, DEFER_TASKRUN, a registered ring, multishot accept, and no completion for a close.
 */
#include <err.h>
#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/sendfile.h>

#include "../examples/httpd/http.h"

enum {
    RING_SIZE = 4096
};

static struct io_uring ring;
static int listener;

static struct io_uring_sqe *next_sqe(void)
{
    struct io_uring_sqe *sqe;

    while (!(sqe = io_uring_get_sqe(&ring)))
        io_uring_submit(&ring);
    return sqe;
}

static void post_accept(void)
{
    struct io_uring_sqe *sqe = next_sqe();

    io_uring_prep_multishot_accept(sqe, listener, NULL, NULL, SOCK_NONBLOCK);
    io_uring_sqe_set_data(sqe, &listener);
}

static void post_close(int fd)
{
    struct io_uring_sqe *sqe = next_sqe();

    io_uring_prep_close(sqe, fd);
    io_uring_sqe_set_data(sqe, NULL);
    sqe->flags |= IOSQE_CQE_SKIP_SUCCESS;
}

static void post_next_call(struct http_connection *c)
{
    if (c->call == HTTP_CLOSE) {
        post_close(c->socket);
        free(c);
        return;
    }

    struct io_uring_sqe *sqe = next_sqe();

    if (c->call == HTTP_RECEIVE) {
        io_uring_prep_recv(sqe, c->socket, c->buffer, c->size, 0);
        /* The client has yet to read our reply, so trying first would be wasted. */
        sqe->ioprio |= IORING_RECVSEND_POLL_FIRST;
    } else if (c->call == HTTP_OPEN) {
        /* With O_NONBLOCK, io_uring would fail an open that misses the dentry cache. */
        io_uring_prep_openat(sqe, AT_FDCWD, c->path, HTTP_OPEN_FLAGS & ~O_NONBLOCK, 0);
    } else if (c->call == HTTP_READ) {
        io_uring_prep_read(sqe, c->file, c->buffer, c->size, -1);
    } else if (c->call == HTTP_SENDFILE) {
        /* The socket was full. */
        io_uring_prep_poll_add(sqe, c->socket, POLLOUT);
    } else {
        io_uring_prep_send(sqe, c->socket, c->buffer, c->size, c->send_flags);
    }
    io_uring_sqe_set_data(sqe, c);
}

static void on_call_done(struct http_connection *c, int result)
{
    if (c->call != HTTP_SENDFILE)
        http_advance(c, result);
    /* io_uring always hands statx and splice to a worker thread, which costs far more than a trap.
     */
    if (c->call == HTTP_STAT)
        http_advance(c, http_fstat(c));
    while (c->call == HTTP_SENDFILE) {
        ssize_t sent = sendfile(c->socket, c->file, NULL, c->size);

        if (sent < 0 && errno == EAGAIN)
            break;
        http_advance(c, sent < 0 ? -errno : sent);
    }
    if (c->finished_file >= 0)
        post_close(c->finished_file);
    c->finished_file = -1;
    post_next_call(c);
}

static void on_accept(const struct io_uring_cqe *cqe)
{
    if (!(cqe->flags & IORING_CQE_F_MORE))
        post_accept();
    if (cqe->res < 0)
        return;

    struct http_connection *c = malloc(sizeof(*c));

    if (!c)
        err(1, "malloc");
    http_begin(c, cqe->res);
    post_next_call(c);
}

int main(int argc, char **argv)
{
    listener = http_listen(argc, argv, 0);
    errno = -io_uring_queue_init(RING_SIZE, &ring,
                                 IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                                     IORING_SETUP_SUBMIT_ALL);
    if (errno)
        err(1, "io_uring_setup");
    io_uring_register_ring_fd(&ring);

    post_accept();
    for (;;) {
        struct io_uring_cqe *cqe;
        unsigned head, count = 0;

        io_uring_submit_and_wait(&ring, 1);
        io_uring_for_each_cqe (&ring, head, cqe) {
            void *data = io_uring_cqe_get_data(cqe);

            if (data == &listener)
                on_accept(cqe);
            else if (data)
                on_call_done(data, cqe->res);
            count++;
        }
        io_uring_cq_advance(&ring, count);
    }
}
