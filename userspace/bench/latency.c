// SPDX-License-Identifier: MIT
/*
 * The cycles from a load to its use, by chasing pointers in random order. Prints one line of JSON.
 *
 *     latency BYTES LINE_BYTES cached|flushed
 *     latency clock
 *
 * BYTES decides which cache serves the loads. Memory is reached by flushing, since an area larger
 * than the last cache would measure page walks too. Cycles are the time-stamp counter's, and
 * `clock` gives its rate and the core's own.
 */
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <x86intrin.h>

#include "flexmark.h"

enum {
    PAGE = 4096,
    UNROLL = 16,
    CACHED_LOADS = 8192,
    ADDITIONS = 1 << 24,
};

/* Sattolo's shuffle, which gives one cycle through every line. */
static void link_lines(char *area, size_t count, size_t line)
{
    uint64_t state = 1;

    for (size_t i = 0; i < count; i++)
        *(void **)(area + i * line) = area + i * line;
    for (size_t i = count - 1; i > 0; i--) {
        state = state * 6364136223846793005 + 1442695040888963407;
        void **a = (void **)(area + i * line), **b = (void **)(area + (state >> 33) % i * line);
        void *swapped = *a;

        *a = *b;
        *b = swapped;
    }
}

static __attribute__((noinline)) void *chase(void *at, size_t loads)
{
    for (size_t i = 0; i < loads; i += UNROLL)
        __asm__ volatile(".rept %c1; mov (%0), %0; .endr" : "+r"(at) : "i"(UNROLL) : "memory");
    return at;
}

static uint64_t read_tsc(void)
{
    _mm_lfence();
    return __rdtsc();
}

static double read_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

/* An addition that needs the last one's result takes one cycle on every x86. */
static void print_clocks(void)
{
    double began = read_ns();
    uint64_t first = read_tsc(), sum = first;

    for (size_t i = 0; i < ADDITIONS; i += UNROLL)
        __asm__ volatile(".rept %c1; add %0, %0; .endr" : "+r"(sum) : "i"(UNROLL));
    double ticks = (double)(read_tsc() - first), ns = read_ns() - began;

    printf("{\"ghz\": %.3f, \"tsc_ghz\": %.3f}\n", ADDITIONS / ns, ticks / ns);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "clock") == 0) {
        print_clocks();
        return 0;
    }

    size_t bytes = argc == 4 ? strtoul(argv[1], NULL, 10) : 0;
    size_t line = argc == 4 ? strtoul(argv[2], NULL, 10) : 0;

    if (line < sizeof(void *) || line % sizeof(void *) || bytes / line < UNROLL)
        errx(2, "usage: latency BYTES LINE_BYTES cached|flushed, with at least %d lines", UNROLL);

    size_t count = bytes / line, loads = CACHED_LOADS;
    char *area = aligned_alloc(PAGE, bytes);

    if (!area)
        err(1, "aligned_alloc");
    link_lines(area, count, line);
    FLEXMARK(FLEXMARK_WARM);
    void *at = chase(area, 2 * count);

    if (strcmp(argv[3], "flushed") == 0) {
        for (size_t i = 0; i < count; i++)
            _mm_clflush(area + i * line);
        _mm_mfence();
        /* Load only a few, so that hardly any finds a line prefetched along with an earlier one. */
        loads = (count / 64 + UNROLL) / UNROLL * UNROLL;
    }
    uint64_t began = read_tsc();

    chase(at, loads);
    uint64_t cycles = read_tsc() - began;

    FLEXMARK(FLEXMARK_OFF);
    printf("{\"cycles\": %.2f}\n", (double)cycles / (double)loads);
    free(area);
    return 0;
}
