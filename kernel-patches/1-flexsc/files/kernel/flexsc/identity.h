/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_IDENTITY_H
#define _KERNEL_FLEXSC_IDENTITY_H

#include <linux/types.h>

struct flexsc_worker;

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

void flexsc_identity_take(struct flexsc_worker *worker);
bool flexsc_identity_stale(const struct flexsc_worker *worker);

#endif
