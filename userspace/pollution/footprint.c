// SPDX-License-Identifier: MIT
/*
 * What one call evicts from one cache or TLB, by priming and probing. Prints one line of JSON.
 *
 *     footprint CALL code|data|pages ENTRIES WAYS LINE_BYTES ROUNDS
 *
 * A round fills the structure, makes the call, and touches everything again: what now misses was
 * evicted. A control round leaves out the call. A simulator counts the misses between the marks,
 * and on hardware the probes' cycles show them.
 */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#include "calls.h"
#include "flexmark.h"

enum {
    PAGE = 4096,
    RETURN = 0xc3,
    WARM_UP_ROUNDS = 2,
    /* Larger than any L1, so that the call finds nothing of its own left in either L1. */
    WIPE_BYTES = 128 << 10,
    WIPE_STRIDE = 32,
};

enum region {
    CALL,
    PROBE,
    CONTROL
};

struct area {
    char *start;
    size_t count, stride;
    int is_code;
};

static char *map(size_t size)
{
    char *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        err(1, "mmap");
    return memory;
}

static uint64_t frame_of(const char *page)
{
    static int pagemap;
    uint64_t entry;

    if (!pagemap)
        pagemap = open("/proc/self/pagemap", O_RDONLY);
    if (pread(pagemap, &entry, sizeof(entry), (uintptr_t)page / PAGE * sizeof(entry)) < 0)
        err(1, "/proc/self/pagemap");
    if (!(entry &= (1UL << 55) - 1))
        errx(1, "only root can see which frames it has");
    return entry;
}

/*
 * Maps pages that spread evenly over a physically indexed cache, so that they fill it exactly. A
 * page frame's colour is the group of cache sets to which it maps.
 */
static char *map_coloured(size_t size, size_t colours)
{
    size_t pages = (size + PAGE - 1) / PAGE, *taken = calloc(colours, sizeof(*taken));
    char *area = map(pages * PAGE);

    for (size_t missing = pages; taken && missing;) {
        char *page = memset(map(PAGE), RETURN, PAGE);
        size_t colour = frame_of(page) % colours, index = taken[colour]++ * colours + colour;

        /* A page that is not wanted stays mapped, or the kernel would offer it again. */
        if (index >= pages)
            continue;
        if (mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, area + index * PAGE) ==
            MAP_FAILED)
            err(1, "mremap");
        missing--;
    }
    if (!taken)
        err(1, "calloc");
    free(taken);
    return area;
}

static inline __attribute__((always_inline)) void touch(struct area area, size_t index)
{
    char *at = area.start + index * area.stride;

    if (area.is_code)
        ((call_function *)at)();
    else
        (void)*(volatile char *)at;
}

static inline __attribute__((always_inline)) void prime(struct area area)
{
    for (size_t i = 0; i < area.count; i++)
        touch(area, i);
}

/* The probe runs backwards, or under LRU each miss would evict the line that it wants next. */
static inline __attribute__((always_inline)) uint64_t probe(struct area area)
{
    uint64_t began = __rdtsc();

    for (size_t i = area.count; i--;)
        touch(area, i);
    _mm_lfence();
    return __rdtsc() - began;
}

static long read_clock(int (*read)(clockid_t, struct timespec *), clockid_t clock)
{
    struct timespec time;

    read(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

/*
 * Lets a tick pass, as one did between the paper's calls: a write then has a new time to record.
 * A tick evicts more than a call does, so if the next would hit the round, this waits for it too.
 */
static void pass_tick(void)
{
    static long last_tick, last_round;
    long period = read_clock(clock_getres, CLOCK_MONOTONIC_COARSE);
    long needed = 2 * (read_clock(clock_gettime, CLOCK_MONOTONIC) - last_round) + period / 20;

    nanosleep(&(struct timespec){.tv_nsec = period}, NULL);
    last_round = read_clock(clock_gettime, CLOCK_MONOTONIC);
    if (!last_tick || (last_round - last_tick) % period + needed > period) {
        long coarse = read_clock(clock_gettime, CLOCK_MONOTONIC_COARSE);

        while (read_clock(clock_gettime, CLOCK_MONOTONIC_COARSE) == coarse)
            continue;
        last_round = last_tick = read_clock(clock_gettime, CLOCK_MONOTONIC);
    }
}

static size_t number(const char *text)
{
    char *end;
    size_t value = strtoul(text, &end, 10);

    if (*end || !value)
        errx(2, "%s is not a positive number", text);
    return value;
}

static struct area make_area(const char *kind, size_t entries, size_t ways, size_t line)
{
    if (strcmp(kind, "pages") == 0)
        return (struct area){map_coloured(entries * PAGE, 1), entries, PAGE, 0};

    size_t colours = (entries / ways * line + PAGE - 1) / PAGE;

    return (struct area){map_coloured(entries * line, colours), entries, line,
                         strcmp(kind, "code") == 0};
}

int main(int argc, char **argv)
{
    if (argc != 7)
        errx(2, "usage: footprint CALL code|data|pages ENTRIES WAYS LINE_BYTES ROUNDS");

    call_function *call = prepare_call(argv[1]);
    struct area area = make_area(argv[2], number(argv[3]), number(argv[4]), number(argv[5]));
    struct area code = {map_coloured(WIPE_BYTES, 1), WIPE_BYTES / WIPE_STRIDE, WIPE_STRIDE, 1};
    struct area data = {code.start, code.count, code.stride, 0};
    long rounds = (long)number(argv[6]), cycles = 0;

    FLEXMARK(FLEXMARK_WARM);
    for (long round = -WARM_UP_ROUNDS; round < rounds; round++) {
        for (int control = 0; control < 2; control++) {
            pass_tick();
            prime(code);
            prime(data);
            /* Prime twice, since an inner cache's hit does not renew the line in an outer one. */
            prime(area);
            prime(area);
            if (round < 0) {
                call();
            } else if (control) {
                FLEXMARK(CONTROL);
                cycles -= (long)probe(area);
            } else {
                FLEXMARK(CALL);
                call();
                FLEXMARK(PROBE);
                cycles += (long)probe(area);
            }
            FLEXMARK(FLEXMARK_WARM);
        }
    }
    FLEXMARK(FLEXMARK_OFF);
    printf("{\"refill_cycles\": %.1f}\n", (double)cycles / (double)rounds);
    return 0;
}
