/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The life of a posted call:
 *
 *   intake    the entry is copied into a struct flexsc_call and queued
 *   claim     an executor moves some queued calls into its private batch
 *   execute   it runs them one by one, with no lock and no atomic operation
 *   settle    it publishes the results, and parks what waits for a socket
 *
 * An executor is a syscall thread ("worker") or, for socket calls in local
 * mode, the owner inside flexsc_wait(). Each core has one runner: the worker
 * that holds its baton. A runner that blocks settles and passes the baton on.
 *
 * Lock order: a socket's wait queue or the owner's task_lock(), then
 * ctx->lock, then the wait queue of the task that is being woken.
 */
#ifndef _KERNEL_FLEXSC_INTERNAL_H
#define _KERNEL_FLEXSC_INTERNAL_H

#include <linux/flexsc.h>
#include <linux/percpu.h>
#include <linux/refcount.h>
#include <linux/wait.h>
#include <linux/workqueue.h>
#include <uapi/linux/flexsc.h>

/* Calls in one claim. Remote claims are small, to spread over the cores. */
#define FLEXSC_LOCAL_CLAIM	64
#define FLEXSC_REMOTE_CLAIM	16

enum flexsc_call_state {
	FLEXSC_CALL_FREE,
	FLEXSC_CALL_ACTIVE,	/* queued, or in a batch */
	FLEXSC_CALL_PARKED,
};

/* What an executor leaves for flexsc_settle() to do. */
enum flexsc_step {
	FLEXSC_STEP_COMPLETE,
	FLEXSC_STEP_PARK,
	FLEXSC_STEP_RETRY,
	FLEXSC_STEP_THREAD,	/* it may block: only a worker can run it */
};

/* The kernel's copy of an entry, and the truth about its state. */
struct flexsc_call {
	struct list_head	link;
	struct flexsc_ctx	*ctx;
	u64			args[FLEXSC_MAX_ARGS];
	s64			result;
	u32			nr;
	u32			index;
	u8			flags;
	u8			outcome;
	u8			policy;
	u8			step;
	bool			parkable;

	/* Written under ctx->lock. */
	u8			state;
	bool			cancel;
	bool			woken;		/* before it could be parked */
	struct flexsc_worker	*blocked;	/* asleep in this call */

	/* Socket calls only. @file is held from the first attempt on. */
	struct file		*file;
	struct wait_queue_head	*head;
	struct wait_queue_entry	wait;
	size_t			sent;
	__poll_t		events;
	u8			false_alarms;
};

/* A call's kind is its number modulo this. Sharing a kind only joins groups. */
#define FLEXSC_NR_KINDS		BITS_PER_TYPE(u64)

/* Calls of one kind stand together, so that their code is fetched once. */
struct flexsc_queue {
	struct list_head	calls;
	unsigned int		count;
	u32			tail_nr;	/* a hint */
	u64			open;		/* kinds with a group to join */
	struct flexsc_call	*last[FLEXSC_NR_KINDS];	/* of those groups */
};

/* The calls before @next have been executed. */
struct flexsc_batch {
	struct list_head	calls;
	struct list_head	*next;
};

/* A task that can be woken on the waker's CPU, which takes a wait queue. */
struct flexsc_sleeper {
	struct wait_queue_head	head;
	struct wait_queue_entry	entry;
};

/* The state of the owner that decides what a call may do. */
struct flexsc_identity {
	const struct cred	*cred;
	const void		*seccomp_filter;
	const void		*files;
	const void		*fs;
	const void		*nsproxy;
	const void		*io_context;
	const void		*mempolicy;
	unsigned long		timer_slack_ns;
	unsigned int		seccomp_mode;
	unsigned int		personality;
	unsigned int		sched_policy;
	unsigned int		rt_priority;
	int			static_prio;
	unsigned int		audit_session;
};

enum flexsc_worker_state {
	FLEXSC_WORKER_IDLE,	/* on its core's idle list */
	FLEXSC_WORKER_RUNNER,
	FLEXSC_WORKER_BLOCKED,	/* in a call, without the baton */
	FLEXSC_WORKER_RETIRED,
};

struct flexsc_worker {
	struct flexsc_ctx	*ctx;
	struct flexsc_core	*core;
	struct task_struct	*task;
	struct flexsc_call	*call;		/* only while inside it */
	struct flexsc_batch	batch;
	u8			state;		/* under ctx->lock */
	struct list_head	idle_link;
	struct list_head	link;
	struct flexsc_sleeper	sleeper;
	struct flexsc_identity	identity;
	const struct cred	*own_cred;	/* for comparison only */
};

struct flexsc_core {
	unsigned int		cpu;		/* unused in local mode */
	struct flexsc_worker	*runner;
	struct list_head	idle;		/* the most recently used first */
	unsigned int		nr_idle;
	unsigned int		min_idle;	/* since the reaper last ran */
};

/* What all the owners in one process use between them. */
struct flexsc_account {
	refcount_t		refs;
	unsigned int		pages;		/* under flexsc_owners_lock */
	atomic_t		threads;
	atomic_long_t		arena_bytes;
};

struct flexsc_ctx {
	/* Fixed at registration. */
	struct task_struct	*owner;
	struct flexsc_call	*calls;
	struct flexsc_control	*control;
	u32			*sq;
	u32			*cq;
	struct flexsc_entry	*entries;
	u32			nr_entries;
	u32			sq_size;
	u32			cq_size;
	u32			spin_ns;
	bool			remote;
	bool			parking;
	struct file		*pages;
	struct flexsc_account	*account;

	u32			pkru;		/* as of the last wait */
	refcount_t		refs;		/* the owner and each worker */
	struct list_head	link;		/* in flexsc_owners */
	struct delayed_work	reaper;
	struct flexsc_sleeper	sleeper;

	/* Guards the rest, and the cores. */
	spinlock_t		lock ____cacheline_aligned;
	u32			sq_head;
	u32			cq_tail;
	struct flexsc_queue	for_workers;
	struct flexsc_queue	for_owner;
	unsigned int		nr_runners;
	unsigned int		nr_busy;	/* may touch user memory */
	unsigned int		nr_parked;
	unsigned int		nr_workers;
	struct list_head	workers;
	u64			nr_posted;
	u32			want;		/* completions that end the wait */
	bool			owner_waiting;
	bool			woken;		/* by FLEXSC_WAIT_WAKE */
	bool			corrupt;	/* not yet reported */
	bool			dying;
	long			exit_code;

	unsigned int		nr_cores;
	struct flexsc_core	cores[] __counted_by(nr_cores);
};

static inline void flexsc_sleeper_init(struct flexsc_sleeper *sleeper,
				       struct task_struct *task)
{
	init_waitqueue_head(&sleeper->head);
	init_waitqueue_entry(&sleeper->entry, task);
	__add_wait_queue(&sleeper->head, &sleeper->entry);
}

static inline void flexsc_wake(struct flexsc_sleeper *sleeper, bool this_cpu)
{
	if (this_cpu)
		__wake_up_on_current_cpu(&sleeper->head, TASK_NORMAL, NULL);
	else
		wake_up_process(sleeper->entry.private);
}

static inline void flexsc_batch_init(struct flexsc_batch *batch)
{
	INIT_LIST_HEAD(&batch->calls);
	batch->next = &batch->calls;
}

static inline bool flexsc_cancelled(const struct flexsc_call *call)
{
	return READ_ONCE(call->cancel) || READ_ONCE(call->ctx->dying);
}

static inline bool flexsc_sq_pending(const struct flexsc_ctx *ctx)
{
	return READ_ONCE(ctx->control->sq_tail) != READ_ONCE(ctx->sq_head);
}

static inline struct flexsc_queue *flexsc_queue_for(struct flexsc_ctx *ctx,
						    const struct flexsc_call *call)
{
	return call->parkable && !ctx->remote ? &ctx->for_owner : &ctx->for_workers;
}

/* queue.c */
void flexsc_join_group(struct flexsc_queue *queue, struct flexsc_call *call);
void flexsc_claim(struct flexsc_queue *queue, struct flexsc_batch *batch,
		  unsigned int max);

static __always_inline void flexsc_enqueue(struct flexsc_ctx *ctx,
					   struct flexsc_call *call)
{
	struct flexsc_queue *queue = flexsc_queue_for(ctx, call);

	if (likely(call->nr == queue->tail_nr))
		list_add_tail(&call->link, &queue->calls);
	else
		flexsc_join_group(queue, call);
	WRITE_ONCE(queue->count, queue->count + 1);
}

/* cores.c */
struct flexsc_core *flexsc_dispatch(struct flexsc_ctx *ctx);
void flexsc_release_core(struct flexsc_worker *worker, u8 new_state);
void flexsc_add_idle(struct flexsc_worker *worker);
void flexsc_retire(struct flexsc_worker *worker);
void flexsc_reap_idle(struct work_struct *work);

/* execute.c */
void flexsc_execute(struct flexsc_worker *worker);
void flexsc_execute_on_owner(struct flexsc_batch *batch);
void flexsc_abandon(struct flexsc_ctx *ctx, struct flexsc_queue *queue);

/* identity.c */
void flexsc_identity_take(struct flexsc_worker *worker);
bool flexsc_identity_stale(const struct flexsc_worker *worker);

/* limits.c */
int flexsc_may_register(void);
int flexsc_charge_pages(struct flexsc_ctx *ctx);
void flexsc_uncharge_pages(struct flexsc_ctx *ctx);
bool flexsc_charge_thread(struct flexsc_ctx *ctx);
void flexsc_uncharge_thread(struct flexsc_ctx *ctx);
struct flexsc_account *flexsc_charge_arena(struct flexsc_ctx *ctx, size_t bytes);
void flexsc_uncharge_arena(struct flexsc_account *account, size_t bytes);
void flexsc_put_account(struct flexsc_account *account);
extern struct list_head flexsc_owners;
extern struct mutex flexsc_owners_lock;

/* pages.c */
int flexsc_map_memory(struct vm_area_struct *vma, void *memory);
int flexsc_map_pages(struct flexsc_ctx *ctx, struct flexsc_params *params);

/* park.c */
bool flexsc_arm(struct flexsc_call *call, __poll_t events);
void flexsc_disarm(struct flexsc_call *call);
void flexsc_park(struct flexsc_call *call);
void flexsc_unpark(struct flexsc_call *call);

/* policy.c */
#define FLEXSC_ALLOWED	BIT(0)
#define FLEXSC_WAITS	BIT(1)	/* may sleep until another call runs */
#define FLEXSC_SOCKET	BIT(2)	/* may park */
#define FLEXSC_BY_ARGS	BIT(3)	/* some arguments are refused */
#define FLEXSC_NR_POLICIES	512

extern const u8 flexsc_policies[FLEXSC_NR_POLICIES];
bool flexsc_refused_by_args(u32 nr, const u64 *args);

/* Returns 0 if the call has to trap, as any number that is not listed does. */
static inline u8 flexsc_policy(u32 nr, const u64 *args)
{
	u8 policy;

	if (unlikely(nr >= FLEXSC_NR_POLICIES))
		return 0;
	/* The mask also bounds a speculative load. */
	OPTIMIZER_HIDE_VAR(nr);
	policy = flexsc_policies[nr & (FLEXSC_NR_POLICIES - 1)];
	if (unlikely(policy & FLEXSC_BY_ARGS) && flexsc_refused_by_args(nr, args))
		return 0;
	return policy;
}

/* register.c */
void flexsc_put_ctx(struct flexsc_ctx *ctx);

/* ring.c */
bool flexsc_intake(struct flexsc_ctx *ctx);
void flexsc_settle(struct flexsc_ctx *ctx, struct flexsc_batch *batch,
		   struct flexsc_call *running);

/* socket.c */
enum flexsc_step flexsc_socket_attempt(struct flexsc_call *call);
long flexsc_socket_blocking(struct flexsc_call *call);
void flexsc_socket_release(struct flexsc_call *call);

/* stats.c */
#define FLEXSC_BATCH_BUCKETS	9

struct flexsc_stats {
	u64	posted;
	u64	executed;
	u64	executed_off_owner;
	u64	not_executed;
	u64	cancelled;
	u64	parked;
	u64	handoffs;
	u64	waits;
	u64	threads_created;
	u64	threads_exited;
	u64	cores_recruited;
	u64	cores_released;
	u64	spin_ns;
	u64	sockets_exposed;
	u64	sockets_detached;
	u64	ring_sends;
	u64	ring_receives;
	u64	batches[FLEXSC_BATCH_BUCKETS];	/* by log2 of the size */
};

DECLARE_PER_CPU(struct flexsc_stats, flexsc_stats);
#define flexsc_count(counter, n)	this_cpu_add(flexsc_stats.counter, n)

/* wait.c */
void flexsc_notify_owner(struct flexsc_ctx *ctx, bool this_cpu);

/* worker.c */
int flexsc_spawn(struct flexsc_ctx *ctx, struct flexsc_core *core);
bool flexsc_ensure_spare(struct flexsc_worker *worker);
void flexsc_worker_pause(struct flexsc_worker *worker);

#include <trace/events/flexsc.h>

#endif /* _KERNEL_FLEXSC_INTERNAL_H */
