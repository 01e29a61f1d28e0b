/* SPDX-License-Identifier: MIT */
#ifndef LAUNCH_H
#define LAUNCH_H

/* The whole of the command `name`, which preloads lib`name`.so. Returns only if it runs nothing. */
int launch(const char *name, const char *summary, int argc, char **argv);

#endif
