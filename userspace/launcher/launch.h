/* SPDX-License-Identifier: MIT */
#ifndef LAUNCH_H
#define LAUNCH_H

/*
 * The whole of the command `name`, which preloads lib`name`.so. Returns only if it runs nothing.
 * `prepare` returns why that library cannot help here, or NULL.
 */
int launch(const char *name, const char *summary, const char *(*prepare)(void), int argc,
           char **argv);

/* Puts `item` first in a list that colons separate, unless it is there already. */
void add_to_variable(const char *name, const char *item);

#endif
