// SPDX-License-Identifier: MIT
/* Programs whose misses are known, or can be checked against Cachegrind's. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "flexmark.h"

enum {
    TURNS = 200,
    WORDS = 1 << 14,
    STEPS = 200000,
};

static volatile unsigned words[WORDS];
static _Alignas(64) volatile int turn;

/* A million iterations of two instructions, and one `rep` that clears 64 KB. */
static void count(void)
{
    unsigned long left = 1000000, size = sizeof(words);
    volatile void *to = words;

    for (int i = 0; i < WORDS; i++)
        words[i] = 1;
    FLEXMARK(0);
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(left));
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(0) : "memory");
    FLEXMARK(FLEXMARK_OFF);
}

static void *take_turns(void *side)
{
    cpu_set_t cores;

    CPU_ZERO(&cores);
    CPU_SET((long)side, &cores);
    sched_setaffinity(0, sizeof(cores), &cores);
    for (int i = (int)(long)side; i < 2 * TURNS; i += 2) {
        while (turn != i)
            __builtin_ia32_pause();
        turn = i + 1;
    }
    return NULL;
}

static void share(void)
{
    pthread_t other;

    FLEXMARK(0);
    pthread_create(&other, NULL, take_turns, (void *)1);
    take_turns(NULL);
    pthread_join(other, NULL);
    FLEXMARK(FLEXMARK_OFF);
}

/* Jumps at random into 64 KB of code, and reads and writes 64 KB of data. */
static void roam(void)
{
    extern char sled[];
    unsigned state = 1;

    __asm__(".pushsection .text.sled, \"ax\"; .balign 4096; sled:"
            ".rept 512; .fill 100, 1, 0x90; ret; .balign 128; .endr; .popsection");
    FLEXMARK(0);
    for (int i = 0; i < STEPS; i++) {
        state = state * 1103515245 + 12345;
        ((void (*)(void))(sled + (state >> 23) * 128))();
        words[(state >> 8) % WORDS] += words[i % WORDS];
    }
    FLEXMARK(FLEXMARK_OFF);
}

/* Reads scattered lines of 4 MB, and prefetches each some steps before. */
static void prefetch(void)
{
    static volatile char lines[1 << 16][64];

    for (unsigned i = 0; i < 1 << 16; i++)
        lines[i][0] = 1;
    FLEXMARK(0);
    for (unsigned i = 0; i < 1 << 16; i++) {
        const volatile char *ahead = lines[(i + 8) * 40503 % (1 << 16)];

        /* The model can read an address only if its register lasts until the next access. */
        __asm__ volatile("prefetcht0 (%0)" : : "r"(ahead));
        (void)lines[i * 40503 % (1 << 16)][0];
        __asm__ volatile("" : : "r"(ahead));
    }
    FLEXMARK(FLEXMARK_OFF);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    if (strcmp(argv[1], "count") == 0)
        count();
    else if (strcmp(argv[1], "share") == 0)
        share();
    else if (strcmp(argv[1], "prefetch") == 0)
        prefetch();
    else
        roam();
    return 0;
}
