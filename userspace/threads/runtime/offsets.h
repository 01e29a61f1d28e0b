/* SPDX-License-Identifier: MIT */
/* The fields of struct thread that assembly uses. runtime.h checks them. */
#ifndef THREADS_OFFSETS_H
#define THREADS_OFFSETS_H

#define THREAD_SP 0
#define THREAD_HOME_SP 8
#define THREAD_EVICTED 16
#define THREAD_FIRST_INSTRUCTION 24
#define THREAD_SUMMONED 32

#endif
