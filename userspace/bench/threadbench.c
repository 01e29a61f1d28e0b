// SPDX-License-Identifier: MIT
/* What a pthread costs. Run it natively and under flexsc-threads; it prints one JSON line. */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    STACK_SIZE = 256 << 10,
    CROWD = 500
};

static pthread_barrier_t barrier;
static long count;

static pthread_t start(void *(*body)(void *))
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    if (pthread_create(&thread, &attributes, body, NULL))
        errx(1, "cannot create a thread");
    return thread;
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e9 * (double)time.tv_sec + (double)time.tv_nsec;
}

static void *yield(void *unused)
{
    pthread_barrier_wait(&barrier);
    for (long i = 0; i < count; i++)
        sched_yield();
    pthread_barrier_wait(&barrier);
    return unused;
}

/* On one core, each yield of one of two threads is a switch. */
static void measure_switch(void)
{
    pthread_barrier_init(&barrier, NULL, 3);
    start(yield);
    start(yield);
    usleep(20000);
    double begin = now();

    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    printf("{\"ns_per_switch\": %.1f}\n", (now() - begin) / (2.0 * (double)count));
}

static void *idle(void *unused)
{
    pthread_barrier_wait(&barrier);
    return unused;
}

/* Returns the cgroup's memory use, with kernel stacks and page tables. Use a cgroup of its own. */
static long charged_bytes(void)
{
    char group[256] = "", path[512], text[32] = "";
    FILE *file = fopen("/proc/self/cgroup", "re");

    if (!file || fscanf(file, "0::%255s", group) != 1 || fclose(file))
        errx(1, "this process is in no cgroup");
    snprintf(path, sizeof(path), "/sys/fs/cgroup%s/memory.current", group);
    int fd = open(path, O_RDONLY);

    if (fd < 0 || read(fd, text, sizeof(text) - 1) <= 0 || close(fd))
        err(1, "%s", path);
    return strtol(text, NULL, 10);
}

static long add_idle_threads(long more)
{
    for (long i = 0; i < more; i++)
        start(idle);
    usleep(500000);
    return charged_bytes();
}

static void measure_memory(void)
{
    pthread_barrier_init(&barrier, NULL, count + 2);
    long before = add_idle_threads(1);

    printf("{\"bytes_per_thread\": %ld}\n", (add_idle_threads(count) - before) / count);
}

static void *meet(void *unused)
{
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return unused;
}

/* Crowds of threads that start, wait for one another and end. */
static void measure_creation(void)
{
    pthread_t threads[CROWD];
    double begin = now();
    long made = 0;

    pthread_barrier_init(&barrier, NULL, CROWD);
    for (; made < count; made += CROWD) {
        for (int i = 0; i < CROWD; i++)
            threads[i] = start(meet);
        for (int i = 0; i < CROWD; i++)
            pthread_join(threads[i], NULL);
    }
    printf("{\"ns_per_thread\": %.0f}\n", (now() - begin) / (double)made);
}

int main(int argc, char **argv)
{
    count = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    if (count > 0 && strcmp(argv[1], "yield") == 0)
        measure_switch();
    else if (count > 0 && strcmp(argv[1], "idle") == 0)
        measure_memory();
    else if (count > 0 && strcmp(argv[1], "create") == 0)
        measure_creation();
    else
        errx(2, "usage: threadbench yield SWITCHES | idle THREADS | create THREADS");
    return 0;
}
