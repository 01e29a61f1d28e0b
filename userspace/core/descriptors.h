/* SPDX-License-Identifier: MIT */
/* Keeping the libraries' own descriptors out of the program's way. */
#ifndef FLEXSC_DESCRIPTORS_H
#define FLEXSC_DESCRIPTORS_H

/* Returns a copy with a number that the program is unlikely to reach, or a negative error number.
 */
int flexsc__copy_aside(int fd);
/* The same, but it closes `fd`, or keeps it if there is no room. An error is passed through. */
int flexsc__move_aside(int fd);

#endif
