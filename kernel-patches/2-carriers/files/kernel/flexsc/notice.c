// SPDX-License-Identifier: GPL-2.0
/*
 * Announcing a seccomp filter to a preloaded library. Such a library makes calls
 * that the program does not know of, and the filter may kill for them. It cannot
 * ask whether there is a filter, since that would be one more call.
 */
#include <linux/sched/signal.h>
#include <linux/uaccess.h>

#include "carrier.h"
#include "context.h"

/* How long a filter for all threads waits for the carriers to end. */
#define FLEXSC_CARRIER_WAIT	(2 * HZ)

long flexsc_set_notice(u32 unused, void __user *notice)
{
	if (unused)
		return -EINVAL;
	if (current->flexsc_notice)
		return -EBUSY;
	if (!access_ok(notice, sizeof(struct flexsc_notice)))
		return -EFAULT;
	current->flexsc_notice = notice;
	return 0;
}

/*
 * Updates the notice when the current thread is about to install a filter. A
 * fault on the notice is ignored, and the filter is installed all the same.
 */
void flexsc_announce_filter(bool for_all_threads)
{
	struct flexsc_notice __user *notice = current->flexsc_notice;
	unsigned long deadline = jiffies + FLEXSC_CARRIER_WAIT;
	u32 carriers;

	if (!notice)
		return;
	put_user(1, &notice->threads[task_pid_vnr(current) % FLEXSC_NOTICE_THREADS]);
	put_user(1, &notice->any_thread);
	if (!for_all_threads)
		return;

	put_user(1, &notice->all_threads);
	/* Pairs with the library, which sets @carriers and then reads @all_threads. */
	smp_mb();
	while (!get_user(carriers, &notice->carriers) && carriers &&
	       time_before(jiffies, deadline) && !fatal_signal_pending(current))
		schedule_timeout_killable(1);
}
