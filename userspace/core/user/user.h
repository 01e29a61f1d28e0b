/* SPDX-License-Identifier: MIT */
/* The user engine, as the rest of the core sees it. It plays the kernel's side of the rings. */
#ifndef FLEXSC_USER_H
#define FLEXSC_USER_H

#include <signal.h>

#include "core.h"

/*
 * Whether the seccomp filters allow the calls that the engine needs. If the thread has a filter,
 * call this before anything else here.
 */
bool flexsc__user_survives_filters(void);

/* Gives the core an engine. Returns 0 or a negative error number. */
int flexsc__user_create(struct flexsc__core *core, unsigned flags, uint32_t pages);
/* Maps rings and pages as flexsc_register() does, and copies in what the present ones hold. */
int flexsc__user_map(struct flexsc__core *core, struct flexsc_params *params);
int flexsc__user_wait(struct flexsc__core *core, uint32_t count, const struct timespec *deadline);
/* Ends every call. None touches the program's memory afterwards. */
void flexsc__user_stop(struct flexsc__core *core);
/* Frees the engine. It must have been stopped, unless this is the child of a fork. */
void flexsc__user_destroy(struct flexsc__core *core);
/* In the child of a fork, closes the epoll and eventfd descriptors of a parent's engine. */
void flexsc__user_close_inherited(const struct flexsc__doorbell *doorbell);

int flexsc__user_descriptor(struct flexsc__core *core);
/* Runs the calls that can now go on, for a thread that is about to reap. */
void flexsc__user_catch_up(struct flexsc__core *core);
bool flexsc__user_prepare_wake(struct flexsc__doorbell *doorbell, struct flexsc__call *call);

/* The rest is for FlexSC-Threads. */

/* Whether the engine ever tries this call on its owner. */
bool flexsc__user_lists(uint32_t nr);
/* Returns the descriptor on which the call may park, or -1. */
int flexsc__user_parks_on(const struct flexsc__call *call);
/* For a signal handler. If the signal is the engine's own, interrupts the call and returns true. */
bool flexsc__user_heeds(const siginfo_t *info, ucontext_t *context);

/*
 * Returns a count that rises before and after each attempt, and so is odd while the owner is making
 * a call. Another task may call this, and flexsc__user_abandon().
 */
uint32_t flexsc__user_attempts(const struct flexsc__core *core);
/* Cancels every call except the one that the owner is making. The owner must not be running. */
void flexsc__user_abandon(struct flexsc__core *core);

#endif
