/* SPDX-License-Identifier: MIT */
/* The names and arguments of the calls that can be posted. */
#ifndef FLEXSC_SIGNATURES_H
#define FLEXSC_SIGNATURES_H

#include <asm/unistd.h>
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): these are newer than some systems' headers */
#ifndef __NR_cachestat
#define __NR_cachestat 451
#endif
#ifndef __NR_fchmodat2
#define __NR_fchmodat2 452
#endif
/* NOLINTEND(bugprone-reserved-identifier) */

struct flexsc__signature {
    char name[18];
    /*
     * A letter for each argument: f for a descriptor, s for a string, d for an int, l for a long,
     * b for an int of flags, o for a file's mode, and x for an address or anything else.
     */
    char kinds[7];
};

/* Returns NULL for a call that is not in the table. */
const struct flexsc__signature *flexsc__signature_of(uint32_t nr);

#endif
