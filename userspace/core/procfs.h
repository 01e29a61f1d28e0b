/* SPDX-License-Identifier: MIT */
/* Reading the kernel's small text files without libc. */
#ifndef FLEXSC_PROCFS_H
#define FLEXSC_PROCFS_H

/*
 * Passes each line to `take`. A long one comes in pieces, which all begin as the first does.
 * Returns 0 or a negative error number.
 */
int flexsc__read_lines(const char *path, void (*take)(const char *line, void *data), void *data);

/* What follows the label on its line of a file such as `status`, or a negative error number. */
long flexsc__read_field(const char *path, const char *label);
/* The same for a field that is a letter. */
int flexsc__read_letter(const char *path, const char *label);

#endif
