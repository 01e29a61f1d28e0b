// SPDX-License-Identifier: GPL-2.0
/*
 * Whether a carrier may stand in for a thread. It may if the two have the same
 * rights, see the same files, and would be scheduled alike.
 *
 * The answer can be out of date at once, so the carrier asks again now and then.
 * The thread's pointers are only compared, or are read under its task lock.
 */
#include <linux/audit.h>
#include <linux/cred.h>
#include <linux/ioprio.h>
#include <linux/mempolicy.h>
#include <linux/sched/rt.h>
#include <linux/sched/signal.h>
#include <linux/seccomp.h>
#include <linux/security.h>

#include "carrier.h"
#include "context.h"

/* These change what user code may do, or how the processor runs it. */
#define FLEXSC_CPU_FLAGS	(_TIF_NOTSC | _TIF_NOCPUID | _TIF_SSBD | _TIF_SPEC_IB)

/* prctl() sets these, for reclaim and for machine checks. */
#define FLEXSC_TASK_FLAGS	(PF_LOCAL_THROTTLE | PF_MCE_PROCESS | PF_MCE_EARLY)

#define SAME(field)		(!memcmp(&a->field, &b->field, sizeof(a->field)))

/*
 * Credentials are compared by value, because each thread makes its own copy when
 * a process changes its user.
 */
static bool flexsc_same_creds(const struct cred *a, const struct cred *b)
{
	if (a == b)
		return true;
#ifdef CONFIG_KEYS
	if (!(SAME(jit_keyring) && SAME(session_keyring) && SAME(process_keyring) &&
	      SAME(thread_keyring) && SAME(request_key_auth)))
		return false;
#endif
	return SAME(uid) && SAME(euid) && SAME(suid) && SAME(gid) && SAME(egid) && SAME(sgid) &&
	       !cred_fscmp(a, b) && SAME(securebits) && SAME(cap_inheritable) &&
	       SAME(cap_permitted) && SAME(cap_effective) && SAME(cap_bset) &&
	       SAME(cap_ambient) && SAME(user_ns) && security_cred_equal(a, b);
}

static bool flexsc_same_rights(struct task_struct *a, struct task_struct *b)
{
#ifdef CONFIG_SECCOMP
	if (!(SAME(seccomp.mode) && SAME(seccomp.filter)))
		return false;
#endif
#ifdef CONFIG_SYSVIPC
	if (!SAME(sysvsem.undo_list))
		return false;
#endif
	return flexsc_same_creds(__task_cred(a), __task_cred(b)) && SAME(files) && SAME(fs) &&
	       SAME(nsproxy) && SAME(personality) && SAME(atomic_flags) &&
	       !((a->flags ^ b->flags) & FLEXSC_TASK_FLAGS) &&
	       audit_get_sessionid(a) == audit_get_sessionid(b) &&
	       !((read_task_thread_flags(a) ^ read_task_thread_flags(b)) & FLEXSC_CPU_FLAGS);
}

static bool flexsc_same_scheduling(struct task_struct *a, struct task_struct *b)
{
#ifdef CONFIG_CGROUPS
	if (!SAME(cgroups))
		return false;
#endif
#ifdef CONFIG_NUMA
	if (!mpol_equal(a->mempolicy, b->mempolicy))
		return false;
#endif
#ifdef CONFIG_SCHED_CORE
	if (!SAME(core_cookie))
		return false;
#endif
#ifdef CONFIG_UCLAMP_TASK
	if (!SAME(uclamp_req))
		return false;
#endif
	return SAME(policy) && SAME(static_prio) && SAME(timer_slack_ns) && SAME(se.custom_slice) &&
	       cpumask_equal(&a->cpus_mask, &b->cpus_mask) &&
	       __get_task_ioprio(a) == __get_task_ioprio(b);
}

/* Returns true if @task has state that no carrier can take on, even one cloned from it. */
static bool flexsc_is_bound_to_itself(struct task_struct *task)
{
#ifdef CONFIG_RSEQ
	if (READ_ONCE(task->rseq))
		return true;
#endif
	return task->thread.gsbase || task->thread.iopl_emul ||
	       test_tsk_thread_flag(task, TIF_IO_BITMAP) ||
	       test_task_syscall_work(task, SYSCALL_USER_DISPATCH);
}

/* Serves FLEXSC_WAIT_COMPARE. Returns FLEXSC_DIFFERS_* bits, or -ESRCH. */
long flexsc_compare_with(pid_t tid)
{
	struct task_struct *task;

	guard(rcu)();
	task = find_task_by_vpid(tid);
	if (!task || !same_thread_group(task, current))
		return -ESRCH;

	guard(task_lock)(task);
	return (flexsc_same_rights(current, task) ? 0 : FLEXSC_DIFFERS_IN_RIGHTS) |
	       (flexsc_same_scheduling(current, task) ? 0 : FLEXSC_DIFFERS_IN_SCHEDULING) |
	       (rt_or_dl_task(task) ? FLEXSC_DIFFERS_REAL_TIME : 0) |
	       (flexsc_is_bound_to_itself(task) ? FLEXSC_DIFFERS_IN_REGISTERS : 0);
}
