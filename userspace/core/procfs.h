/* SPDX-License-Identifier: MIT */
/* Reading the kernel's small text files without libc. */
#ifndef FLEXSC_PROCFS_H
#define FLEXSC_PROCFS_H

/*
 * Passes each line of the file to `take`. A long line comes in pieces, each of which repeats the
 * first bytes of the line, so that it keeps its label. Returns 0 or a negative error number.
 */
int flexsc__read_lines(const char *path, void (*take)(const char *line, void *data), void *data);

/* Returns the number after `label` in a file such as `status`, or a negative error number. */
long flexsc__read_field(const char *path, const char *label);
/* Like flexsc__read_field(), for a field whose value is a letter. */
int flexsc__read_letter(const char *path, const char *label);

#endif
