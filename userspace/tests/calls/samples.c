// SPDX-License-Identifier: MIT
#include "samples.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "../support/test.h"

enum {
    HALF = 32 * 4096,
    SOCKET_BYTES = 32768,
    SINK_BYTES = 2 * SAMPLE_BYTES,
};

static char content[SAMPLE_BYTES];

static off_t cached_bytes(const struct sample *sample)
{
    return sample->cache == ALL_CACHED ? SAMPLE_BYTES : sample->cache == HALF_CACHED ? HALF : 0;
}

void set_cache(const struct sample *sample)
{
    static char scratch[SAMPLE_BYTES];

    OK(pread(sample->fd, scratch, SAMPLE_BYTES, 0));
    EQUAL(posix_fadvise(sample->fd, cached_bytes(sample), 0, POSIX_FADV_DONTNEED), 0);
}

static void make(struct sample *sample, bool in_memory)
{
    int fd = (int)OK(open(sample->path, O_WRONLY | O_CREAT | O_TRUNC, 0644));

    OK(write(fd, content, in_memory ? cached_bytes(sample) : SAMPLE_BYTES));
    OK(ftruncate(fd, SAMPLE_BYTES));
    /* An access time that is later than the last change needs no update, and so no disk. */
    OK(futimens(fd, (struct timespec[]){{.tv_sec = time(NULL) + 3600}, {.tv_nsec = UTIME_OMIT}}));
    OK(fsync(fd));
    close(fd);
    sample->fd = (int)OK(open(sample->path, O_RDONLY));
    set_cache(sample);
}

void for_each_sample(void (*check)(const struct sample *))
{
    for (size_t i = 0; i < sizeof(content); i++)
        content[i] = (char)(1 + i % 251);

    for (int in_memory = 0; in_memory < 2; in_memory++) {
        for (int cache = ALL_CACHED; cache <= NOT_CACHED; cache++) {
            struct sample sample = {in_memory ? "/dev/shm/sample" : "/var/tmp/sample", cache, -1};

            make(&sample, in_memory);
            check(&sample);
            close(sample.fd);
            OK(unlink(sample.path));
        }
    }
}

void open_sink(struct sink *sink, bool unix_socket)
{
    int fds[2], size = SOCKET_BYTES;

    if (unix_socket)
        OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    else
        tcp_pair(fds);
    OK(setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &size, sizeof(size)));
    *sink = (struct sink){.fd = fds[0], .peer = fds[1], .data = malloc(SINK_BYTES)};
    CHECK(sink->data);
}

static void *drain(void *data)
{
    struct sink *sink = data;

    for (long count = 1; count; sink->length += count)
        count = OK(read(sink->peer, sink->data + sink->length, SINK_BYTES - sink->length));
    return NULL;
}

void start_draining(struct sink *sink)
{
    EQUAL(pthread_create(&sink->reader, NULL, drain, sink), 0);
}

void check_sink(struct sink *sink, const void *expected, size_t length)
{
    close(sink->fd);
    pthread_join(sink->reader, NULL);
    close(sink->peer);
    EQUAL(sink->length, length);
    CHECK(memcmp(sink->data, expected, length) == 0);
    free(sink->data);
}
