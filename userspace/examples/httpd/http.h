/* SPDX-License-Identifier: MIT */
/*
 * A small static-file server, without its system calls. It says which call a connection needs next,
 * so the libflexsc, threaded, epoll and io_uring servers all do exactly the same work.
 */
#ifndef HTTP_H
#define HTTP_H

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

/* O_NONBLOCK, so that a FIFO under the root cannot stall a connection. */
#define HTTP_OPEN_FLAGS (O_RDONLY | O_CLOEXEC | O_NONBLOCK)

enum http_call {
    HTTP_RECEIVE,  /* receive at most `size` bytes from `socket` into `buffer` */
    HTTP_OPEN,     /* open `path` */
    HTTP_STAT,     /* fstat `file` into `status` */
    HTTP_READ,     /* read at most `size` bytes from `file` into `buffer` */
    HTTP_SEND,     /* send `size` bytes from `buffer` to `socket`, with `send_flags` */
    HTTP_SENDFILE, /* send `size` bytes from `file` to `socket` */
    HTTP_CLOSE,    /* close `socket`; the connection is over */
};

struct http_connection {
    enum http_call call;
    int socket;
    int file;
    char *buffer;
    size_t size;
    int send_flags;
    const char *path;
    /* If not -1, the server closes this file and resets the field. */
    int finished_file;

    bool keep_alive;
    bool head_only;
    size_t received, request_length;
    size_t filled;
    off_t unread;
    struct stat status;
    char input[2048];
    char output[16384];
};

/* Reads "PORT DIRECTORY [sendfile]" from the command line. Returns a listening socket, or exits. */
int http_listen(int argc, char **argv, int socket_flags);

void http_begin(struct http_connection *connection, int socket);
/* Takes the result of connection->call, or a negative error number, and sets up the next. */
void http_advance(struct http_connection *connection, long result);

/* Makes HTTP_STAT by trapping. glibc's fstat() would use newfstatat, which is slower. */
long http_fstat(struct http_connection *connection);

#endif
