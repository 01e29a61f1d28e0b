// SPDX-License-Identifier: MIT
/*
 * The example server on io_uring. It always has one io_uring_enter for each turn of the loop,
 * SINGLE_ISSUER, a registered ring, multishot accept, and no completion for a close. The options
 * in httpd-ring.h add the rest.
 */
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "../examples/httpd/http.h"
#include "httpd-ring.h"

enum {
    /* Read, send, shutdown and two closes. */
    LONGEST_CHAIN = 5,
    /* With more bytes than this waiting, a multishot receive stops, and TCP slows the client. */
    MAX_EARLY = 4096,
};

/* What a completion means. It is in the low bits of the client's address. */
enum event {
    IGNORED,
    ACCEPTED,
    CALLED,   /* the result of http.call */
    RECEIVED, /* into a provided buffer */
    BROKEN,   /* a chain failed before its last call, and nothing more of it will complete */
    EVENT_MASK = 7,
};

struct client {
    bool calling;   /* CALLED is to come */
    bool receiving; /* RECEIVED is to come */
    bool ended;     /* no more input will come */
    /* Input that came before it was wanted. It is copied, so that no client can hoard buffers. */
    char *early;
    size_t early_size;
    struct http_connection http;
    struct statx status;
};

static int listener;

static struct io_uring_sqe *next_sqe(void)
{
    struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);

    if (sqe)
        return sqe;
    ring_reserve(1);
    return io_uring_get_sqe(&ring);
}

static __u64 tagged(struct client *client, enum event event)
{
    return (uintptr_t)client | event;
}

static void expect(struct io_uring_sqe *sqe, struct client *client, enum event event)
{
    sqe->user_data = tagged(client, event);
    if (event == CALLED)
        client->calling = true;
    else if (event == RECEIVED)
        client->receiving = true;
    else if (event == BROKEN)
        sqe->flags |= IOSQE_IO_LINK | IOSQE_CQE_SKIP_SUCCESS;
    else if (event == IGNORED)
        sqe->flags |= IOSQE_CQE_SKIP_SUCCESS;
}

static void on_socket(struct io_uring_sqe *sqe)
{
    if (options.direct)
        sqe->flags |= IOSQE_FIXED_FILE;
}

static void post_accept(void)
{
    struct io_uring_sqe *sqe = next_sqe();

    if (options.only_direct)
        io_uring_prep_multishot_accept_direct(sqe, listener, NULL, NULL, SOCK_NONBLOCK);
    else
        io_uring_prep_multishot_accept(sqe, listener, NULL, NULL, SOCK_NONBLOCK);
    expect(sqe, NULL, ACCEPTED);
}

static void close_finished_file(struct http_connection *c)
{
    if (c->finished_file < 0)
        return;
    if (options.trap_files) {
        close(c->finished_file);
    } else {
        struct io_uring_sqe *sqe = next_sqe();

        io_uring_prep_close(sqe, c->finished_file);
        expect(sqe, NULL, IGNORED);
    }
    c->finished_file = -1;
}

/* The next entry runs after this one, whatever its result. */
static struct io_uring_sqe *and_then(struct io_uring_sqe *sqe)
{
    sqe->flags |= IOSQE_IO_HARDLINK;
    expect(sqe, NULL, IGNORED);
    return next_sqe();
}

static void post_close(struct client *client, enum event event)
{
    struct io_uring_sqe *sqe = next_sqe();
    int socket = client->http.socket;

    if (options.direct) {
        /* Linux 6.12 keeps a closed direct descriptor open until every older request has ended. */
        io_uring_prep_shutdown(sqe, socket, SHUT_RDWR);
        on_socket(sqe);
        sqe = and_then(sqe);
        io_uring_prep_close_direct(sqe, socket);
        if (!options.only_direct)
            sqe = and_then(sqe);
    }
    if (!options.only_direct)
        io_uring_prep_close(sqe, socket);
    expect(sqe, client, event);
}

static void post_receive(struct client *client)
{
    struct http_connection *c = &client->http;
    struct io_uring_sqe *sqe = next_sqe();

    if (options.multishot)
        io_uring_prep_recv_multishot(sqe, c->socket, NULL, 0, 0);
    else
        io_uring_prep_recv(sqe, c->socket, options.buffers ? NULL : c->buffer, c->size, 0);
    /* The client has yet to read our reply, so trying first would be wasted. */
    sqe->ioprio |= IORING_RECVSEND_POLL_FIRST;
    if (options.buffers) {
        sqe->flags |= IOSQE_BUFFER_SELECT;
        sqe->buf_group = BUFFER_GROUP;
    }
    on_socket(sqe);
    expect(sqe, client, options.buffers ? RECEIVED : CALLED);
}

/* A cancellation can miss a receive that has more to deliver, so each completion repeats it. */
static void stop_receiving(struct client *client)
{
    struct io_uring_sqe *sqe = next_sqe();

    io_uring_prep_cancel64(sqe, tagged(client, RECEIVED), 0);
    expect(sqe, NULL, IGNORED);
}

/* Whether a receive or a close is sure to follow this send. Neither touches what it sends. */
static bool can_link_past_send(const struct http_connection *c)
{
    /* A multishot receive can complete at any time, so only the send can say that it is done. */
    return options.link && !options.multishot && !c->unread &&
           (!c->keep_alive || c->received == c->request_length);
}

static void post_send(struct client *client)
{
    struct http_connection *c = &client->http;
    struct io_uring_sqe *sqe = next_sqe();
    bool linked = can_link_past_send(c);

    /* Without MSG_WAITALL, a short send would let the chain go on. */
    io_uring_prep_send(sqe, c->socket, c->buffer, c->size,
                       c->send_flags | (linked ? MSG_WAITALL : 0));
    on_socket(sqe);
    expect(sqe, client, linked ? BROKEN : CALLED);
    if (!linked)
        return;
    http_advance(c, (long)c->size);
    if (c->call == HTTP_RECEIVE)
        post_receive(client);
    else
        post_close(client, CALLED);
}

static void post_read(struct client *client)
{
    struct http_connection *c = &client->http;
    struct io_uring_sqe *sqe = next_sqe();

    io_uring_prep_read(sqe, c->file, c->buffer, c->size, -1);
    expect(sqe, client, options.link ? BROKEN : CALLED);
    if (!options.link)
        return;
    /* A short read breaks the chain. It means that the file shrank, which ends the reply anyway. */
    http_advance(c, (long)c->size);
    post_send(client);
    /* The read is first in its chain, so it has taken the file before this close runs. */
    close_finished_file(c);
}

static void post_lone_call(struct client *client)
{
    struct http_connection *c = &client->http;
    struct io_uring_sqe *sqe = next_sqe();

    if (c->call == HTTP_OPEN) {
        /* With O_NONBLOCK, io_uring would fail an open that misses the dentry cache. */
        io_uring_prep_openat(sqe, AT_FDCWD, c->path, HTTP_OPEN_FLAGS & ~O_NONBLOCK, 0);
    } else if (c->call == HTTP_STAT) {
        io_uring_prep_statx(sqe, c->file, "", AT_EMPTY_PATH, STATX_TYPE | STATX_SIZE,
                            &client->status);
    } else {
        /* sendfile found the socket full. */
        io_uring_prep_poll_add(sqe, c->socket, POLLOUT);
    }
    expect(sqe, client, CALLED);
}

static void free_client(struct client *client)
{
    free(client->early);
    free(client);
}

static void post_call(struct client *client)
{
    if (options.link || options.direct)
        ring_reserve(LONGEST_CHAIN);
    switch (client->http.call) {
    case HTTP_RECEIVE:
        if (!client->receiving)
            post_receive(client);
        break;
    case HTTP_READ:
        post_read(client);
        break;
    case HTTP_SEND:
        post_send(client);
        break;
    case HTTP_CLOSE:
        if (client->receiving) {
            stop_receiving(client);
        } else {
            post_close(client, IGNORED);
            free_client(client);
        }
        break;
    default:
        post_lone_call(client);
    }
}

static long take_early(struct client *client)
{
    struct http_connection *c = &client->http;
    size_t size = client->early_size < c->size ? client->early_size : c->size;

    if (size) {
        memcpy(c->buffer, client->early, size);
        client->early_size -= size;
        memmove(client->early, client->early + size, client->early_size);
    }
    return (long)size;
}

/* Returns -EAGAIN for a call that is left to the ring. */
static long call_at_once(struct client *client)
{
    struct http_connection *c = &client->http;
    long result;

    /* io_uring always hands statx and splice to a worker thread, which costs more than a trap. */
    if (c->call == HTTP_STAT && !options.statx)
        result = http_fstat(c);
    else if (c->call == HTTP_SENDFILE)
        result = sendfile(c->socket, c->file, NULL, c->size);
    else if (c->call == HTTP_OPEN && options.trap_files)
        result = open(c->path, HTTP_OPEN_FLAGS);
    else if (c->call == HTTP_READ && options.trap_files)
        result = read(c->file, c->buffer, c->size);
    else if (c->call == HTTP_RECEIVE && (client->early_size || client->ended))
        return take_early(client);
    else
        return -EAGAIN;
    return result < 0 ? -errno : result;
}

static void serve(struct client *client)
{
    for (;;) {
        close_finished_file(&client->http);

        long result = call_at_once(client);

        if (result == -EAGAIN)
            break;
        http_advance(&client->http, result);
    }
    post_call(client);
}

static void on_called(struct client *client, int result)
{
    struct http_connection *c = &client->http;

    client->calling = false;
    if (c->call == HTTP_CLOSE) {
        free_client(client);
        return;
    }
    if (c->call == HTTP_STAT) {
        c->status.st_mode = client->status.stx_mode;
        c->status.st_size = (off_t)client->status.stx_size;
    }
    if (c->call != HTTP_SENDFILE)
        http_advance(c, result);
    serve(client);
}

static void on_broken(struct client *client)
{
    client->calling = false;
    /* A multishot receive is in no chain, and lives on. */
    client->receiving &= options.multishot;
    http_advance(&client->http, -ECANCELED);
    serve(client);
}

static void deliver(struct client *client, const char *data, size_t size)
{
    struct http_connection *c = &client->http;

    if (c->call == HTTP_RECEIVE && size <= c->size) {
        memcpy(c->buffer, data, size);
        http_advance(c, (long)size);
    } else if (c->call != HTTP_CLOSE) {
        char *grown = realloc(client->early, client->early_size + size);

        if (!grown)
            err(1, "realloc");
        memcpy(grown + client->early_size, data, size);
        client->early = grown;
        client->early_size += size;
    }
}

static void on_received(struct client *client, const struct io_uring_cqe *cqe)
{
    unsigned id = cqe->flags >> IORING_CQE_BUFFER_SHIFT;

    client->receiving = (cqe->flags & IORING_CQE_F_MORE) != 0;
    /* All buffers are back by the end of the turn, so a receive that found none tries again. */
    if (cqe->res > 0)
        deliver(client, ring_buffer(id), cqe->res);
    else if (cqe->res != -ENOBUFS && cqe->res != -ECANCELED)
        client->ended = true;
    if (cqe->flags & IORING_CQE_F_BUFFER)
        ring_return_buffer(id);

    /* A multishot receive misses a reset that came with the data. A send or new receive sees it. */
    bool incomplete = client->http.call == HTTP_RECEIVE;

    if (client->receiving && (incomplete || client->early_size > MAX_EARLY))
        stop_receiving(client);
    if (!client->calling)
        serve(client);
}

static void on_accepted(const struct io_uring_cqe *cqe)
{
    if (!(cqe->flags & IORING_CQE_F_MORE))
        post_accept();
    if (cqe->res < 0)
        return;

    struct client *client = malloc(sizeof(*client));

    if (!client)
        err(1, "malloc");
    client->calling = client->receiving = client->ended = false;
    client->early = NULL;
    client->early_size = 0;
    http_begin(&client->http, cqe->res);
    if (options.direct && !options.only_direct) {
        struct io_uring_sqe *sqe = next_sqe();

        io_uring_prep_files_update(sqe, &client->http.socket, 1, cqe->res);
        expect(sqe, NULL, IGNORED);
    }
    post_receive(client);
}

static void on_completion(const struct io_uring_cqe *cqe)
{
    struct client *client = (struct client *)(uintptr_t)(cqe->user_data & ~(__u64)EVENT_MASK);

    switch (cqe->user_data & EVENT_MASK) {
    case ACCEPTED:
        on_accepted(cqe);
        break;
    case CALLED:
        on_called(client, cqe->res);
        break;
    case RECEIVED:
        on_received(client, cqe);
        break;
    case BROKEN:
        on_broken(client);
        break;
    default:
        break;
    }
}

int main(int argc, char **argv)
{
    ring_read_options(&argc, &argv);
    ring_set_up();
    listener = http_listen(argc, argv, 0);

    post_accept();
    for (;;) {
        ring_turn();

        /* Take only these, or a full ring that submits could keep the turn from ever ending. */
        unsigned head = *ring.cq.khead, count = io_uring_cq_ready(&ring);

        for (unsigned i = 0; i < count; i++)
            on_completion(&ring.cq.cqes[(head + i) & ring.cq.ring_mask]);
        io_uring_cq_advance(&ring, count);
    }
}
