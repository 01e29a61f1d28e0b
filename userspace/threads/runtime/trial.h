/* SPDX-License-Identifier: MIT */
/* Whether the program is faster on the carriers than at home. */
#ifndef THREADS_TRIAL_H
#define THREADS_TRIAL_H

#include <sys/syscall.h>

#include "process.h"

#pragma GCC visibility push(hidden)

static inline bool is_send(uint32_t nr)
{
    return nr == SYS_write || nr == SYS_writev || nr == SYS_sendto || nr == SYS_sendmsg ||
           nr == SYS_sendmmsg || nr == SYS_sendfile;
}

/* A scheduler calls this when it has found batches large enough. */
void begin_trial_if_due(void);
/* Any thread may call this during a trial, since the sends that would end it may never come. */
void end_trial_if_overdue(void);
/* Call this before each send during a trial. */
void count_send(const struct thread *thread);
/* Ends any trial, in the child of a fork. */
void forget_trial(void);

#pragma GCC visibility pop

#endif
