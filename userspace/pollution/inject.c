// SPDX-License-Identifier: MIT
/*
 * Preloaded into a compute-bound program, this makes a system call at every Nth step. A step is a
 * call of a library function: unlike a timer's signal, counting them enters no kernel.
 *
 *     FLEXSC_INJECT="CALL EVERY SKIP STEPS"
 *
 * It measures STEPS steps after the first SKIP, so every run covers the same stretch of the
 * program. Then it prints one line of JSON and ends the program.
 *
 * FLEXSC_INJECT=N runs N steps, prints "ready", and then reads those four words from standard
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

static void configure(const char *settings)
{
    char name[32];
    long skip;

    /* NOLINTNEXTLINE(cert-err34-c): the ranges are checked */
    if (!settings || sscanf(settings, "%31s %ld %ld %ld", name, &every, &skip, &steps) != 4 ||
        every < 1 || skip < 1 || steps < every)
        errx(2, "FLEXSC_INJECT must be \"CALL EVERY SKIP STEPS\", with EVERY at most STEPS");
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

static __attribute__((noinline)) void on_due(void)
{
    if (phase == STARTING) {
        ask();
        return;
    }
    countdown = every;
    if (phase != SKIPPING)
        call();
    if (--calls_left > 0)
        return;

    if (phase == SKIPPING) {
        phase = WARMING_UP;
        calls_left = steps / WARM_UP_SHARE / every;
        FLEXMARK(FLEXMARK_WARM);
    } else if (phase == WARMING_UP) {
        phase = MEASURING;
        calls_left = steps / every;
        began = __rdtsc();
        FLEXMARK(0);
    } else {
        FLEXMARK(FLEXMARK_OFF);
        countdown = -1;
        dprintf(STDERR_FILENO, "{\"calls\": %ld, \"cycles\": %llu}\n", steps / every,
                __rdtsc() - began);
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
    /* Through a pointer, or the compiler would turn it back into memcpy. */
    static void *(*volatile const move)(void *, const void *, size_t) = memmove;

    step();
    return move(to, from, size);
}

/* Xalan-C allocates from arenas, and may not call those for millions of instructions. */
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
