/* SPDX-License-Identifier: MIT */
#ifndef LAUNCH_H
#define LAUNCH_H

/*
 * The whole of the command `name`, which preloads lib`name`.so. Returns only if it runs nothing.
 * `probe` returns 0 if the kernel can serve that library, or else a negative error number.
 */
int launch(const char *name, const char *summary, int (*probe)(void), int argc, char **argv);

#endif
