/* SPDX-License-Identifier: MIT */
/* What our load generators share. Each of these ends the program if it fails. */
#ifndef BENCH_CLIENT_H
#define BENCH_CLIENT_H

#include <stdlib.h>
#include <time.h>

struct text {
    char *data;
    size_t size;
};

double now(void);
void *checked(void *memory);
long positive(const char *word);
int dial(const char *address, const char *port);
void watch(int epoll, int fd, void *connection);
void send_text(int fd, const struct text *text);
size_t receive_some(int fd, char *data, size_t size);
/* Prints the run as JSON, and sorts `latencies`. `kind` is the prefix of the percentiles' names. */
void report(long ops, double seconds, const char *kind, float *latencies, long count);

#endif
