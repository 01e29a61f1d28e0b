/* SPDX-License-Identifier: MIT */
/* Finding the status of each of our libraries in a process, by its ELF note. */
#ifndef TOP_NOTES_H
#define TOP_NOTES_H

#include "target.h"

struct note {
    uint32_t version;
    const void *status; /* in the target's memory */
};

/* Returns how many it has found, up to `room`. */
size_t find_notes(const struct target *target, struct note *notes, size_t room);

#endif
