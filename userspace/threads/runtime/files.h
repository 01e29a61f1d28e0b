/* SPDX-License-Identifier: MIT */
/* Protecting the descriptors that the runtime opens briefly in the program's table. */
#ifndef THREADS_FILES_H
#define THREADS_FILES_H

#pragma GCC visibility push(hidden)

/* Between these two, dup2() and close_range() wait, so as not to hit the caller's descriptor. */
void begin_borrowing(void);
void end_borrowing(void);

#pragma GCC visibility pop

#endif
