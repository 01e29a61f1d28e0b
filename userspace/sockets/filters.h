/* SPDX-License-Identifier: MIT */
/*
 * What is known of the process's seccomp filters. The kernel decides whether loans go on under one,
 * but a filter may also kill for the calls that the library makes for itself.
 */
#ifndef SOCKETS_FILTERS_H
#define SOCKETS_FILTERS_H

#include <stdbool.h>

/* For the library's constructor. */
void watch_for_filters(void);

/* Of the filters that the program has installed through libc, whose code has been read. */
bool known_filter_may_kill_for(int nr);
/* It came with the process, and has let the library's constructor make its calls. */
bool has_inherited_filter(void);
/* The program has installed it with its own `syscall` instruction. */
bool has_unread_filter(void);

#endif
