/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_WORKER_H
#define _KERNEL_FLEXSC_WORKER_H

#include "context.h"
#include "identity.h"

enum flexsc_worker_state {
	FLEXSC_WORKER_IDLE,	/* on its core's idle list */
	FLEXSC_WORKER_RUNNER,
	FLEXSC_WORKER_BLOCKED,	/* in a call, and no longer the runner */
	FLEXSC_WORKER_RETIRED,
};

struct flexsc_worker {
	struct flexsc_ctx	*ctx;
	struct flexsc_core	*core;
	struct task_struct	*task;
	struct flexsc_call	*call;		/* the call that is running, or NULL */
	struct flexsc_batch	batch;
	u8			state;		/* under ctx->lock */
	bool			ticked;		/* a tick has come during @call */
	struct list_head	idle_link;
	struct list_head	link;
	struct flexsc_sleeper	sleeper;
	struct flexsc_identity	identity;
	const struct cred	*own_cred;	/* for comparison only */
};

int flexsc_spawn(struct flexsc_ctx *ctx, struct flexsc_core *core);
bool flexsc_ensure_spare(struct flexsc_worker *worker);
void flexsc_worker_pause(struct flexsc_worker *worker);

/*
 * These are for a worker whose job is not to run posted calls. The job must
 * begin with flexsc_worker_setup(), and end with flexsc_worker_exit().
 */
struct flexsc_worker *flexsc_new_worker(struct flexsc_ctx *ctx, struct flexsc_core *core,
					int (*job)(void *worker));
void flexsc_worker_setup(struct flexsc_worker *worker);
bool flexsc_serve_signals(void);
void __noreturn flexsc_worker_exit(struct flexsc_worker *worker);

#endif
