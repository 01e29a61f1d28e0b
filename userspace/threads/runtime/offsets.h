/* SPDX-License-Identifier: MIT */
/* The constants that the assembly code needs. thread.h checks the offsets. */
#ifndef THREADS_OFFSETS_H
#define THREADS_OFFSETS_H

#define THREAD_SP 0
#define THREAD_SITE 8
#define THREAD_ATTENTION 40
#define THREAD_NATIVE_NR 50
#define THREAD_LENT 58
#define THREAD_ALLOWANCE 63
#define THREAD_SUMMONED 100
#define THREAD_HOME_SP 104
#define THREAD_EVICTED 112
#define THREAD_CONTINUATION 120
#define THREAD_REFUSED 128

#define ATTENTION_SIGNALLED 1
#define LENT_TO_SPAWN 3
#define NR_ROUTES 512

#endif
