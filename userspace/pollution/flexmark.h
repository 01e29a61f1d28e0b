/* SPDX-License-Identifier: MIT */
/*
 * Marks that tell a simulator what to measure. A mark applies to the whole machine. It is one
 * instruction, which does nothing anywhere else.
 */
#ifndef FLEXMARK_H
#define FLEXMARK_H

/* A mark below this counts into the region of that number, from now until the next mark. */
#define FLEXMARK_REGIONS 4
#define FLEXMARK_WARM 0xfe /* run the model, and count nothing */
#define FLEXMARK_OFF 0xff  /* stop the model, as at boot. It starts again empty. */

/* testl $("FLX" and the mark), itself(%rip) */
#define FLEXMARK_BYTES 0xf7, 0x05, 0xf6, 0xff, 0xff, 0xff, 0x46, 0x4c, 0x58

#define FLEXMARK_QUOTE_(...) #__VA_ARGS__
#define FLEXMARK_TEXT_(...) FLEXMARK_QUOTE_(__VA_ARGS__)

/* `mark` must be a constant. */
#define FLEXMARK(mark)                                               \
    __asm__ volatile(".byte " FLEXMARK_TEXT_(FLEXMARK_BYTES) ", %c0" \
                     :                                               \
                     : "i"(mark)                                     \
                     : "cc", "memor"                                 \
                             "y")

#endif
