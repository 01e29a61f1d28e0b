/* SPDX-License-Identifier: MIT */
/* The numbers that the runtime borrows from the program's table of descriptors. */
#ifndef THREADS_FILES_H
#define THREADS_FILES_H

#pragma GCC visibility push(hidden)

/* Between these two, libc neither replaces nor closes a descriptor that the caller opens. */
void begin_borrowing(void);
void end_borrowing(void);

#pragma GCC visibility pop

#endif
