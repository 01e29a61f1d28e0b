/* SPDX-License-Identifier: MIT */
/* What assembly needs to know. thread.h checks the offsets. */
#ifndef THREADS_OFFSETS_H
#define THREADS_OFFSETS_H

#define THREAD_SP 0
#define THREAD_SITE 8
#define THREAD_NATIVE_NR 46
#define THREAD_GRACE 59
#define THREAD_HOME_SP 64
#define THREAD_EVICTED 72
#define THREAD_CONTINUATION 80
#define THREAD_SUMMONED 88
#define THREAD_REFUSED 92

#define NR_ROUTES 512

#endif
