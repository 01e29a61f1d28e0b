// SPDX-License-Identifier: MIT
/* The kinds of file that twins are drawn from. */
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "twins.h"

#define DISK "/var/tmp"
#define MEMORY "/dev/shm"

char content[CONTENT_BYTES];
static int on_disk, in_memory, cold_file;
static char *cold_map;

static int reopen(int fd, int flags)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return (int)OK(open(path, flags));
}

static int new_file(const char *directory)
{
    int fd = (int)OK(open(directory, O_TMPFILE | O_RDWR, 0600));

    EQUAL(write(fd, content, sizeof(content) - 100), sizeof(content) - 100);
    return fd;
}

void make_samples(void)
{
    /* Every eighth byte is zero, so that the sum in an eventfd cannot overflow. */
    for (size_t i = 0; i < sizeof(content); i++)
        content[i] = (char)(i % 8 == 7 ? 0 : 1 + i % 251);
    on_disk = new_file(DISK);
    in_memory = new_file(MEMORY);
    cold_file = new_file(DISK);
    cold_map = (char *)OK(mmap(NULL, sizeof(content), PROT_READ, MAP_SHARED, cold_file, 0));
    OK(madvise(cold_map, sizeof(content), MADV_RANDOM));
}

void evict(int fd)
{
    fdatasync(fd);
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

const char *cold_content(void)
{
    OK(madvise(cold_map, sizeof(content), MADV_DONTNEED));
    evict(cold_file);
    return cold_map;
}

static void open_connected(const struct kind *kind, int fds[2], uint64_t *random)
{
    connected_pair(kind->family, kind->type, fds);
    if (below(random, 2))
        ask_for_icmp_errors(fds[0]);
}

static void open_local(const struct kind *kind, int fds[2], uint64_t *random)
{
    (void)random;
    OK(socketpair(kind->family, kind->type, 0, fds));
}

static void open_unconnected(const struct kind *kind, int fds[2], uint64_t *random)
{
    (void)random;
    fds[0] = (int)OK(socket(kind->family, kind->type, 0));
}

static void open_listener(const struct kind *kind, int fds[2], uint64_t *random)
{
    (void)kind, (void)random;
    fds[0] = tcp_listener();
}

static void open_pipe(const struct kind *kind, int fds[2], uint64_t *random)
{
    uint32_t ours = below(random, 2);
    int ends[2];

    (void)kind;
    OK(pipe(ends));
    fds[0] = ends[ours];
    fds[1] = ends[!ours];
    OK(fcntl(fds[1], F_SETFL, O_NONBLOCK));
}

static void open_eventfd(const struct kind *kind, int fds[2], uint64_t *random)
{
    (void)kind;
    fds[0] = (int)OK(eventfd(0, below(random, 2) ? EFD_SEMAPHORE : 0));
    fds[1] = (int)OK(dup(fds[0]));
}

static int draw_open_flags(uint64_t *random)
{
    static const int flags[] = {O_RDONLY,          O_RDONLY | O_NOATIME, O_RDWR,   O_RDWR,
                                O_RDWR | O_APPEND, O_RDWR | O_SYNC,      O_WRONLY, O_PATH};

    return flags[below(random, LENGTH(flags))];
}

static void open_file(const struct kind *kind, int fds[2], uint64_t *random)
{
    fds[1] = new_file(kind->path);
    fds[0] = reopen(fds[1], draw_open_flags(random));
}

static void open_special(const struct kind *kind, int fds[2], uint64_t *random)
{
    fds[0] = open(kind->path, draw_open_flags(random));
    if (fds[0] < 0)
        fds[0] = (int)OK(open(kind->path, O_RDONLY));
}

/* Those with the most fast paths come more than once. */
static const struct kind kinds[] = {
    {"TCP", open_connected, AF_INET, SOCK_STREAM, NULL},
    {"TCP", open_connected, AF_INET, SOCK_STREAM, NULL},
    {"TCP on IPv6", open_connected, AF_INET6, SOCK_STREAM, NULL},
    {"UDP", open_connected, AF_INET, SOCK_DGRAM, NULL},
    {"UDP on IPv6", open_connected, AF_INET6, SOCK_DGRAM, NULL},
    {"a Unix stream", open_local, AF_UNIX, SOCK_STREAM, NULL},
    {"a Unix stream", open_local, AF_UNIX, SOCK_STREAM, NULL},
    {"Unix datagrams", open_local, AF_UNIX, SOCK_DGRAM, NULL},
    {"Unix packets", open_local, AF_UNIX, SOCK_SEQPACKET, NULL},
    {"unconnected TCP", open_unconnected, AF_INET, SOCK_STREAM, NULL},
    {"a listener", open_listener, 0, 0, NULL},
    {"a pipe", open_pipe, 0, 0, NULL},
    {"an eventfd", open_eventfd, 0, 0, NULL},
    {"a file on ext4", open_file, 0, 0, DISK},
    {"a file on tmpfs", open_file, 0, 0, MEMORY},
    {"a directory", open_special, 0, 0, DISK},
    {"a device", open_special, 0, 0, "/dev/full"},
    {"a file in /proc", open_special, 0, 0, "/proc/version"},
};

static int open_source(uint64_t *random)
{
    uint32_t choice = below(random, 12);

    if (choice < 2)
        return (int)OK(open(choice ? "/dev/zero" : "/proc/version", O_RDONLY));
    if (choice < 4)
        return reopen(on_disk, choice == 2 ? O_WRONLY : O_RDONLY | O_DIRECT);
    return reopen(choice % 2 ? on_disk : in_memory, O_RDONLY);
}

const struct kind *open_twin(struct twin *twin, uint64_t random)
{
    const struct kind *kind = &kinds[below(&random, LENGTH(kinds))];
    int fds[2] = {-1, -1};

    kind->open(kind, fds, &random);
    twin->fd = fds[0];
    twin->peer = fds[1];
    twin->source = open_source(&random);
    twin->epoll = (int)OK(epoll_create1(0));
    epoll_ctl(twin->epoll, EPOLL_CTL_ADD, twin->fd, &(struct epoll_event){.events = EPOLLIN});
    return kind;
}

void close_twin(struct twin *twin)
{
    OK(close(twin->epoll));
    OK(close(twin->source));
    OK(close(twin->fd));
    close(twin->peer);
}

bool feed(const struct kind *kind, struct twin *twin, size_t length)
{
    if (kind->open == open_listener) {
        socklen_t size = sizeof(twin->address);
        struct sockaddr_storage address;
        int client = (int)OK(socket(AF_INET, SOCK_STREAM, 0));

        OK(getsockname(twin->fd, (struct sockaddr *)&address, &size));
        bool connected = connect(client, (struct sockaddr *)&address, size) == 0;

        OK(close(client));
        return connected;
    }
    if (kind->open == open_eventfd)
        length = sizeof(eventfd_t);
    return write(twin->peer, content, length) == (ssize_t)length;
}
