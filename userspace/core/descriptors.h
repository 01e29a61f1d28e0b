/* SPDX-License-Identifier: MIT */
/* Keeping the libraries' own descriptors out of the program's way. */
#ifndef FLEXSC_DESCRIPTORS_H
#define FLEXSC_DESCRIPTORS_H

/*
 * Returns a copy of `fd` with a number that the program is unlikely to reach, or a negative error
 * number.
 */
int flexsc__copy_aside(int fd);
/*
 * Moves `fd` to such a number and returns that, or returns `fd` if no higher number is free. A
 * negative `fd` is an error from the call that made it, and is returned as it is.
 */
int flexsc__move_aside(int fd);

#endif
