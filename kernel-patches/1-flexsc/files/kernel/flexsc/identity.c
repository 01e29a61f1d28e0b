// SPDX-License-Identifier: GPL-2.0
/*
 * Keeping workers as constrained as their owner.
 *
 * A worker is a clone, so it starts with the owner's credentials, filters and
 * namespaces. Nothing is ever copied across later. Instead a worker that no
 * longer matches retires, and the owner clones a new one. That covers setuid,
 * capabilities, Landlock, seccomp and unshare alike.
 *
 * The pointers are only compared. The worker holds a reference to each object
 * that a check depends on, so a new object cannot reuse the address.
 */
#include <linux/audit.h>
#include <linux/cred.h>
#include <linux/seccomp.h>

#include "worker.h"

static void flexsc_identity_read(struct flexsc_identity *id,
				 struct task_struct *task)
{
	*id = (struct flexsc_identity) {
		.cred		= rcu_access_pointer(task->real_cred),
#ifdef CONFIG_SECCOMP
		.seccomp_filter	= READ_ONCE(task->seccomp.filter),
		.seccomp_mode	= READ_ONCE(task->seccomp.mode),
#endif
#ifdef CONFIG_NUMA
		.mempolicy	= READ_ONCE(task->mempolicy),
#endif
		.files		= READ_ONCE(task->files),
		.fs		= READ_ONCE(task->fs),
		.nsproxy	= READ_ONCE(task->nsproxy),
		.io_context	= READ_ONCE(task->io_context),
		.timer_slack_ns	= READ_ONCE(task->timer_slack_ns),
		.personality	= READ_ONCE(task->personality),
		.sched_policy	= READ_ONCE(task->policy),
		.rt_priority	= READ_ONCE(task->rt_priority),
		.static_prio	= READ_ONCE(task->static_prio),
		.audit_session	= audit_get_sessionid(task),
	};
}

/* Records what @worker is about to inherit from the current task. */
void flexsc_identity_take(struct flexsc_worker *worker)
{
	if (current->flexsc_worker)
		worker->identity = current->flexsc_worker->identity;
	else
		flexsc_identity_read(&worker->identity, current);
	get_cred(worker->identity.cred);
}

bool flexsc_identity_stale(const struct flexsc_worker *worker)
{
	struct task_struct *owner = worker->ctx->owner;
	const unsigned long *then = (const void *)&worker->identity;
	union {
		struct flexsc_identity id;
		unsigned long words[sizeof(struct flexsc_identity) / sizeof(long)];
	} now;

	/* This runs for every batch, so avoid the cost of calling memcmp(). */
	flexsc_identity_read(&now.id, owner);
	for (int i = 0; i < ARRAY_SIZE(now.words); i++)
		if (now.words[i] != then[i])
			return true;

	/*
	 * The rest is compared with the worker's live state, because the clone
	 * sets it up or it can change on the worker's side.
	 */
	if (current_real_cred() != worker->own_cred)
		return true;
#ifdef CONFIG_SYSVIPC
	if (current->sysvsem.undo_list != READ_ONCE(owner->sysvsem.undo_list))
		return true;
#endif
#ifdef CONFIG_CGROUPS
	if (rcu_access_pointer(current->cgroups) != rcu_access_pointer(owner->cgroups))
		return true;
#endif
	return !worker->ctx->remote &&
	       !cpumask_equal(&current->cpus_mask, &owner->cpus_mask);
}
