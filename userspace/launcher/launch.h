/* SPDX-License-Identifier: MIT */
#ifndef LAUNCH_H
#define LAUNCH_H

/*
 * The main() of the launcher `name`, which runs a command with lib`name`.so preloaded. It returns
 * only if it runs nothing. `prepare` returns why that library cannot help here, or NULL.
 */
int launch(const char *name, const char *summary, const char *(*prepare)(void), int argc,
           char **argv);

/* Puts `item` first in the colon-separated variable `name`, unless it is there already. */
void add_to_variable(const char *name, const char *item);

#endif
