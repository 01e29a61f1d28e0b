/* SPDX-License-Identifier: MIT */
/* The user engine, as the rest of the core sees it. It plays the kernel's side of the rings. */
#ifndef FLEXSC_USER_H
#define FLEXSC_USER_H

#include <signal.h>

#include "core.h"

/* Under a seccomp filter, this has to be asked first. */
bool flexsc__user_survives_filters(void);

/* Gives the core an engine. Returns 0 or a negative error number. */
int flexsc__user_create(struct flexsc__core *core, unsigned flags, uint32_t pages);
/* As flexsc_register() does, maps rings and pages. They take over what the present ones hold. */
int flexsc__user_map(struct flexsc__core *core, struct flexsc_params *params);
int flexsc__user_wait(struct flexsc__core *core, uint32_t count, const struct timespec *deadline);
/* Ends every call. None touches the program's memory afterwards. */
void flexsc__user_stop(struct flexsc__core *core);
/* It needs an engine that has been stopped, or the child of a fork. */
void flexsc__user_destroy(struct flexsc__core *core);
/* For the child of a fork, which has the descriptors that were in its parent's bell. */
void flexsc__user_close_inherited(const struct flexsc__bell *bell);

int flexsc__user_descriptor(struct flexsc__core *core);
/* Goes on with the calls that can, for a thread that is about to reap. */
void flexsc__user_catch_up(struct flexsc__core *core);
bool flexsc__user_prepare_wake(struct flexsc__bell *bell, struct flexsc__call *call);

/* The rest is for FlexSC-Threads. */

/* Whether a carrier ever makes this call itself. */
bool flexsc__user_lists(uint32_t nr);
/* The descriptor on which the call may park, or -1. */
int flexsc__user_parks_on(const struct flexsc__call *call);
/* Returns whether the signal was the engine's own, which has then done its work. */
bool flexsc__user_heeds(const siginfo_t *info, ucontext_t *context);

/* Another task may ask these. The count is odd while the owner is making a call. */
uint32_t flexsc__user_attempts(const struct flexsc__core *core);
/* Cancels every call but that one. The owner must not be running. */
void flexsc__user_abandon(struct flexsc__core *core);

#endif
