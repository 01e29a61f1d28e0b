// SPDX-License-Identifier: MIT
/*
 * Preloaded into a compute-bound program, this makes a system call at every Nth step. A step is a
 * call of a library function: unlike a timer's signal, counting them enters no kernel.
 *
 *     FLEXSC_INJECT="CALL EVERY SKIP STEPS [CLOCK]"
 *
 * It measures STEPS steps after the first SKIP, so every run covers the same stretch of the
 * program. Then it prints one line of JSON and ends the program.
 *
 * CLOCK is for a machine without counters. With 1, the line has the cycles that the calls took.
 * With 2, it also has the cycles from a call to each of the steps after it, summed over the calls.
 *
 * FLEXSC_INJECT=N runs N steps, prints "ready", and then reads those words from standard
 * input. A simulator can keep that state, and so start the program once for many runs.
 */
#include <dlfcn.h>
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <x86intrin.h>

#include "calls.h"
#include "flexmark.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): glibc's names for its own */
void *__libc_malloc(size_t size);
void __libc_free(void *memory);
/* NOLINTEND(bugprone-reserved-identifier) */

/* The stretch that warms the caches up, as a share of the measured one. */
#define WARM_UP_SHARE 4

static enum {
    STARTING,
    SKIPPING,
    WARMING_UP,
    MEASURING
} phase;
static call_function *call;
static long every, steps, calls_left, countdown = -1;
static unsigned long long began;

enum {
    CLOCK_CALLS = 1,
    CLOCK_STEPS,
    MAX_CLOCKED_STEPS = 4096
};

static int clock_mode;
static long steps_since_call;
static unsigned long long returned, in_calls, until_step[MAX_CLOCKED_STEPS];

static void configure(const char *settings)
{
    char name[32];
    long skip;

    /* NOLINTNEXTLINE(cert-err34-c): the ranges are checked */
    int words =
        sscanf(settings ?: "", "%31s %ld %ld %ld %d", name, &every, &skip, &steps, &clock_mode);

    if (words < 4 || every < 1 || skip < 1 || steps < every)
        errx(2, "FLEXSC_INJECT must be \"CALL EVERY SKIP STEPS\", with EVERY at most STEPS");
    if (clock_mode == CLOCK_STEPS && every > MAX_CLOCKED_STEPS)
        errx(2, "at most %d steps can be timed between two calls", MAX_CLOCKED_STEPS);
    call = prepare_call(name);
    phase = SKIPPING;
    countdown = skip;
}

static void ask(void)
{
    char line[128] = "";

    dprintf(STDERR_FILENO, "ready\n");
    configure(read(STDIN_FILENO, line, sizeof(line) - 1) > 0 ? line : NULL);
}

static unsigned long long fenced_clock(void)
{
    _mm_lfence();
    return __rdtsc();
}

static void timed_call(void)
{
    unsigned long long before = fenced_clock();

    call();
    returned = fenced_clock();
    in_calls += returned - before;
}

static void report(void)
{
    dprintf(STDERR_FILENO,
            "{\"calls\": %ld, \"cycles\": %llu, \"in_calls\": %llu, \"until_step\": [0",
            steps / every, __rdtsc() - began, in_calls);
    for (long i = 0; clock_mode == CLOCK_STEPS && i < every; i++)
        dprintf(STDERR_FILENO, ", %llu", until_step[i]);
    dprintf(STDERR_FILENO, "]}\n");
}

static __attribute__((noinline)) void on_due(void)
{
    if (phase == STARTING) {
        ask();
        return;
    }
    countdown = clock_mode == CLOCK_STEPS ? 1 : every;
    if (clock_mode == CLOCK_STEPS && phase != SKIPPING) {
        if (phase == MEASURING)
            until_step[steps_since_call] += __rdtsc() - returned;
        if ((steps_since_call = (steps_since_call + 1) % every))
            return;
    }
    if (phase != SKIPPING)
        (clock_mode ? timed_call : call)();
    if (--calls_left > 0)
        return;

    if (phase == SKIPPING) {
        phase = WARMING_UP;
        calls_left = steps / WARM_UP_SHARE / every;
        FLEXMARK(FLEXMARK_WARM);
    } else if (phase == WARMING_UP) {
        phase = MEASURING;
        calls_left = steps / every;
        in_calls = 0;
        began = __rdtsc();
        FLEXMARK(0);
    } else {
        FLEXMARK(FLEXMARK_OFF);
        countdown = -1;
        report();
        _exit(0);
    }
}

static inline void step(void)
{
    if (__builtin_expect(--countdown == 0, 0))
        on_due();
}

__attribute__((constructor)) static void start(void)
{
    const char *settings = getenv("FLEXSC_INJECT");
    char *end = NULL;
    long first = settings ? strtol(settings, &end, 10) : 0;

    if (first > 0 && !*end)
        countdown = first;
    else
        configure(settings);
}

void *malloc(size_t size)
{
    step();
    return __libc_malloc(size);
}

void free(void *memory)
{
    step();
    __libc_free(memory);
}

void *memcpy(void *restrict to, const void *restrict from, size_t size)
{
    /* The call is through a pointer, or the compiler would turn it back into memcpy(). */
    static void *(*volatile const move)(void *, const void *, size_t) = memmove;

    step();
    return move(to, from, size);
}

/*
 * Xalan-C allocates from arenas, and may call none of the above for millions of instructions. So
 * one of its own functions counts as a step too.
 */
#define XALAN_STRING_EQUALS "_ZN11xalanc_1_1214XalanDOMString6equalsERKS0_S2_"

bool xalan_string_equals(const void *a, const void *b) __asm__(XALAN_STRING_EQUALS);

bool xalan_string_equals(const void *a, const void *b)
{
    static typeof(xalan_string_equals) *original;

    if (!original)
        original = (typeof(original))dlsym(RTLD_NEXT, XALAN_STRING_EQUALS);
    step();
    return original(a, b);
}
