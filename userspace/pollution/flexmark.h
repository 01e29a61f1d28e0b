/* SPDX-License-Identifier: MIT */
/*
 * Marks that tell a simulator what to measure. A mark applies to the whole machine, and does
 * nothing on a real one.
 */
#ifndef FLEXMARK_H
#define FLEXMARK_H

#include <cpuid.h>

/* A mark below this number selects a region, which gets the counts until the next mark. */
#define FLEXMARK_REGIONS 4
#define FLEXMARK_WARM 0xfe /* run the model, and count nothing */
#define FLEXMARK_OFF 0xff  /* stop the model, as at boot */

/* A `testl` of its own first bytes, whose immediate is "FLX" followed by the mark. */
#define FLEXMARK_BYTES 0xf7, 0x05, 0xf6, 0xff, 0xff, 0xff, 0x46, 0x4c, 0x58

#define FLEXMARK_QUOTE_(...) #__VA_ARGS__
#define FLEXMARK_TEXT_(...) FLEXMARK_QUOTE_(__VA_ARGS__)

/* gem5's work-begin operation. It faults on any other machine. */
#define FLEXMARK_GEM5_BYTES 0x0f, 0x04, 0x5a, 0x00

static unsigned char flexmark_on_gem5_;

__attribute__((constructor(101))) static void flexmark_start_(void)
{
    unsigned name[5] = {0};

    for (unsigned leaf = 0x80000002; leaf <= 0x80000004; leaf++) {
        __cpuid(leaf, name[0], name[1], name[2], name[3]);
        flexmark_on_gem5_ |= !!__builtin_strstr((const char *)name, "gem5");
    }
}

/* `mark` must be a constant. */
/* clang-format off */
#define FLEXMARK(mark)                                                                        \
    do {                                                                                      \
        if (flexmark_on_gem5_)                                                                \
            __asm__ volatile(".byte " FLEXMARK_TEXT_(FLEXMARK_GEM5_BYTES)                     \
                             : : "D"((long)(mark)), "S"(0L) : "rax", "memory");               \
        else                                                                                  \
            __asm__ volatile(".byte " FLEXMARK_TEXT_(FLEXMARK_BYTES) ", %c0"                  \
                             : : "i"(mark) : "cc", "memory");                                 \
    } while (0)
/* clang-format on */

#endif
