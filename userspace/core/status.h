/* SPDX-License-Identifier: MIT */
/*
 * What a library shows of itself to flexsc-top, which reads it out of the process's memory. The
 * process therefore makes no call and holds no descriptor for it, and Linux decides who may look.
 *
 * The reader takes no lock. It may meet a list that is changing, so it checks all that it reads.
 */
#ifndef FLEXSC_STATUS_H
#define FLEXSC_STATUS_H

#include "statsline.h"

/*
 * An ELF note with this name leads to the status, so that it is found in a stripped or static
 * program too. The note holds the distance from that word to the status, and its type is the
 * version. Raise the version with any change to the structures that are reached from here.
 */
#define FLEXSC__STATUS_NOTE "FlexSC"
#define FLEXSC__STATUS_VERSION 1

/*
 * A meter: one part of the process's counts, such as a loop's or a carrier's. It points to the live
 * counts, so flexsc-top never reads a stale copy.
 */
struct flexsc__meter {
    struct flexsc__meter *next;
    const struct flexsc__counts *counts;
    uint64_t plain_calls; /* calls that the library saw trap */
    /* A loop sees no trapping calls, so it counts requests: [0] not posted, and [1] posted. */
    uint64_t requests[2];
};

/* Every string that this points to must last as long as the process. */
struct flexsc__status {
    const char *library; /* NULL unless the process has something to show */
    struct flexsc__choice choice;
    struct reason reason;
    struct flexsc__meter *meters;
};

/* Each library in a process has its own status. */
extern struct flexsc__status flexsc__status __attribute__((visibility("hidden")));

/* Sets what flexsc-top shows. Any thread may call this at any time. */
void flexsc__show(const char *library, struct flexsc__choice choice, struct reason reason);
/* Puts a meter for `counts` at the head of a list. Several threads may do so at once. */
void flexsc__add_meter(struct flexsc__meter **list, struct flexsc__meter *meter,
                       const struct flexsc__counts *counts);

#endif
