// SPDX-License-Identifier: MIT
#include "http.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool with_sendfile;

int http_listen(int argc, char **argv, int socket_flags)
{
    with_sendfile = argc == 4 && strcmp(argv[3], "sendfile") == 0;

    char *end = NULL;
    long port = argc == 3 + with_sendfile ? strtol(argv[1], &end, 10) : 0;
    int on = 1;

    if (port < 1 || port > 65535 || *end)
        errx(2, "usage: %s PORT DIRECTORY [sendfile]", argv[0]);
    if (chdir(argv[2]))
        err(1, "%s", argv[2]);
    signal(SIGPIPE, SIG_IGN);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | socket_flags, 0);

    /* Accepted sockets inherit TCP_NODELAY. */
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) || listen(fd, SOMAXCONN))
        err(1, "cannot listen on port %ld", port);
    return fd;
}

static void next(struct http_connection *c, enum http_call call, char *buffer, size_t size)
{
    c->call = call;
    c->buffer = buffer;
    c->size = size;
}

static void finish_file(struct http_connection *c)
{
    if (c->file >= 0)
        c->finished_file = c->file;
    c->file = -1;
    c->unread = 0;
}

static void end_connection(struct http_connection *c)
{
    finish_file(c);
    next(c, HTTP_CLOSE, NULL, 0);
}

/* Reads more of the file while there is room, so that a small reply takes one send. */
static void fill_output(struct http_connection *c)
{
    size_t room = sizeof(c->output) - c->filled;

    if (!c->unread)
        finish_file(c);
    /* MSG_MORE lets a header share a packet with its file, and a last reply with the FIN. */
    c->send_flags = (c->unread ? with_sendfile : !c->keep_alive) ? MSG_MORE : 0;
    if (c->unread && room && !with_sendfile)
        next(c, HTTP_READ, c->output + c->filled,
             c->unread < (off_t)room ? (size_t)c->unread : room);
    else
        next(c, HTTP_SEND, c->output, c->filled);
}

static void reply(struct http_connection *c, const char *status, off_t length)
{
    c->filled = snprintf(c->output, sizeof(c->output),
                         "HTTP/1.1 %s\r\nContent-Length: %ld\r\nConnection: %s\r\n\r\n", status,
                         (long)length, c->keep_alive ? "keep-alive" : "close");
    c->unread = c->head_only ? 0 : length;
    fill_output(c);
}

static void refuse(struct http_connection *c, const char *status)
{
    c->keep_alive = false;
    reply(c, status, 0);
}

/* Decodes in place. Returns NULL for a path that is malformed or could leave the root. */
static const char *decode_path(char *target)
{
    char *to = target;

    for (const char *from = target; *from && *from != '?'; from++, to++) {
        *to = *from;
        if (*from != '%')
            continue;
        if (!isxdigit((unsigned char)from[1]) || !isxdigit((unsigned char)from[2]))
            return NULL;
        *to = (char)strtol((char[]){from[1], from[2], 0}, NULL, 16);
        if (!*to)
            return NULL;
        from += 2;
    }
    *to = '\0';
    if (*target != '/' || strstr(target, "/.."))
        return NULL;
    target += strspn(target, "/");
    return *target ? target : "index.html";
}

static bool wants_keep_alive(const char *version, const char *headers)
{
    const char *value = strcasestr(headers, "\nConnection:");

    if (!value)
        return strcmp(version, "HTTP/1.1") == 0;
    value += strlen("\nConnection:");
    return strncasecmp(value + strspn(value, " \t"), "close", strlen("close")) != 0;
}

static void parse_request(struct http_connection *c)
{
    char *end = memmem(c->input, c->received, "\r\n\r\n", 4), *rest = c->input;

    if (!end) {
        if (c->received == sizeof(c->input))
            refuse(c, "431 Request Header Fields Too Large");
        else
            next(c, HTTP_RECEIVE, c->input + c->received, sizeof(c->input) - c->received);
        return;
    }
    c->request_length = end + 4 - c->input;
    end[2] = '\0';

    char *method = strsep(&rest, " "), *target = strsep(&rest, " "), *version = strsep(&rest, "\r");

    c->head_only = strcmp(method, "HEAD") == 0;
    c->path = rest ? decode_path(target) : NULL;
    if (!c->path) {
        refuse(c, "400 Bad Request");
    } else if (!c->head_only && strcmp(method, "GET") != 0) {
        refuse(c, "501 Not Implemented");
    } else {
        c->keep_alive = wants_keep_alive(version, rest);
        next(c, HTTP_OPEN, NULL, 0);
    }
}

static void go_on_sending(struct http_connection *c)
{
    if (c->unread && with_sendfile) {
        next(c, HTTP_SENDFILE, NULL, c->unread);
    } else if (c->unread) {
        c->filled = 0;
        fill_output(c);
    } else if (c->keep_alive) {
        c->received -= c->request_length;
        memmove(c->input, c->input + c->request_length, c->received);
        parse_request(c);
    } else {
        end_connection(c);
    }
}

static const char *open_failure(long error)
{
    if (error == -ENOENT || error == -ENOTDIR || error == -ENAMETOOLONG)
        return "404 Not Found";
    return error == -EACCES ? "403 Forbidden" : "503 Service Unavailable";
}

void http_begin(struct http_connection *c, int socket)
{
    c->socket = socket;
    c->file = c->finished_file = -1;
    c->received = 0;
    next(c, HTTP_RECEIVE, c->input, sizeof(c->input));
}

void http_advance(struct http_connection *c, long result)
{
    if (c->call == HTTP_OPEN) {
        c->file = result < 0 ? -1 : (int)result;
        if (result < 0)
            reply(c, open_failure(result), 0);
        else
            next(c, HTTP_STAT, NULL, 0);
    } else if (c->call == HTTP_STAT) {
        if (result < 0 || !S_ISREG(c->status.st_mode))
            reply(c, "404 Not Found", 0);
        else
            reply(c, "200 OK", c->status.st_size);
    } else if (result <= 0) {
        end_connection(c);
    } else if (c->call == HTTP_RECEIVE) {
        c->received += result;
        parse_request(c);
    } else if (c->call == HTTP_READ) {
        c->filled += result;
        c->unread -= result;
        fill_output(c);
    } else if (c->call == HTTP_SENDFILE) {
        c->unread -= result;
        if (!c->unread)
            finish_file(c);
        go_on_sending(c);
    } else if ((size_t)result < c->size) {
        next(c, HTTP_SEND, c->buffer + result, c->size - result);
    } else {
        go_on_sending(c);
    }
}

long http_fstat(struct http_connection *c)
{
    return syscall(SYS_fstat, c->file, &c->status);
}
