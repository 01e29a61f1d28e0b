/* SPDX-License-Identifier: MIT */
/*
 * Reading another process through /proc. Linux allows that to whoever may debug the process.
 * Its memory may hold anything, and may change between two reads.
 */
#ifndef TOP_TARGET_H
#define TOP_TARGET_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

struct target {
    pid_t pid;
    int directory; /* the /proc directory of a thread that is alive */
    int memory;
};

/* Returns 0 or a negative error number. A kernel thread or a zombie gives -ESRCH. */
int open_target(struct target *target, pid_t pid);
void close_target(const struct target *target);
/* Opens one of the target's files in /proc, or returns NULL. */
FILE *open_file_of(const struct target *target, const char *name);

/* Whether the address space that was opened has gone, after an exit or an exec. */
bool has_gone(const struct target *target);
bool read_memory(const struct target *target, const void *address, void *to, size_t size);
/* The text is empty if it cannot be read, and is cut off if it does not fit. */
void read_text(const struct target *target, const char *address, char *to, size_t size);

#endif
