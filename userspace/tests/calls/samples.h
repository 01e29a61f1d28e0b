/* SPDX-License-Identifier: MIT */
/* A file on each file system and in each state of the cache, and sockets to send it to. */
#ifndef SAMPLES_H
#define SAMPLES_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#define SAMPLE_BYTES 300001L

struct sample {
    const char *path;
    /* On tmpfs, what is not cached is a hole. */
    enum {
        ALL_CACHED,
        HALF_CACHED,
        NOT_CACHED
    } cache;
    int fd;
};

void for_each_sample(void (*check)(const struct sample *));
/* Puts the cache back into the sample's state. */
void set_cache(const struct sample *sample);

/* A socket that fills long before a sample has gone through it. */
struct sink {
    int fd, peer;
    pthread_t reader;
    char *data;
    size_t length;
};

void open_sink(struct sink *sink, bool unix_socket);
void start_draining(struct sink *sink);
/* Closes it, and compares all that came through. */
void check_sink(struct sink *sink, const void *expected, size_t length);

#endif
