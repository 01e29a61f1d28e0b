/* SPDX-License-Identifier: MIT */
/*
 * What is known of the process's seccomp filters. The kernel decides whether loans go on under one,
 * but a filter may also kill for the calls that the library makes for itself.
 */
#ifndef SOCKETS_FILTERS_H
#define SOCKETS_FILTERS_H

#include <stdbool.h>

/* Called once, by the library's constructor. */
void watch_for_filters(void);

/* Whether a filter that the program installed through libc may kill for this call. */
bool known_filter_may_kill_for(int nr);
/* Whether the process began with a filter. That has allowed the calls of our constructor. */
bool has_inherited_filter(void);
/* Whether the program has installed a filter without libc, so that its code is unknown to us. */
bool has_unread_filter(void);

#endif
