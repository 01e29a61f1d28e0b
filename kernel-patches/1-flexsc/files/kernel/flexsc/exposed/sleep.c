// SPDX-License-Identifier: GPL-2.0
/*
 * Where the process sleeps when its rings have nothing for it.
 *
 * This is not flexsc_wait(): any thread may sleep here, with the signal mask
 * and the other descriptors of the poll that it stands in for.
 */
#include <linux/file.h>
#include <linux/hrtimer.h>
#include <linux/sched/signal.h>
#include <linux/time_namespace.h>

#include "arena.h"

/* Makes every sleeper look at the rings again. */
void flexsc_announce(struct flexsc_arena *arena)
{
	scoped_guard(spinlock_irqsave, &arena->lock) {
		WRITE_ONCE(arena->sequence, arena->sequence + 1);
		/* Pairs with the process's acquire, before it looks at the slots. */
		smp_store_release(&arena->control->sequence, arena->sequence);
	}
	if (wq_has_sleeper(&arena->sleepers))
		wake_up_interruptible_all(&arena->sleepers);
}

/* Returns 1 if one is ready, or is not open. The process asks poll() which. */
static int flexsc_poll_others(const struct flexsc_arena_wait *request, poll_table *table)
{
	const struct pollfd __user *from = u64_to_user_ptr(request->pollfds);

	for (u32 i = 0; i < request->nr_pollfds; i++) {
		struct pollfd wanted;

		if (copy_from_user(&wanted, &from[i], sizeof(wanted)))
			return -EFAULT;
		if (wanted.fd < 0)
			continue;

		struct file *file __free(fput) = fget(wanted.fd);

		table->_key = demangle_poll(wanted.events) | EPOLLERR | EPOLLHUP;
		if (!file || (vfs_poll(file, table) & table->_key))
			return 1;
	}
	return 0;
}

/* As poll_schedule_timeout(), which is private to fs/select.c. */
static bool flexsc_sleep(struct flexsc_arena *arena, struct poll_wqueues *queues,
			 u32 sequence, ktime_t *deadline)
{
	DEFINE_WAIT(wait);
	bool in_time = true;

	/* Its barrier pairs with those of pollwake() and flexsc_announce(). */
	prepare_to_wait(&arena->sleepers, &wait, TASK_INTERRUPTIBLE);
	if (!READ_ONCE(queues->triggered) && READ_ONCE(arena->sequence) == sequence)
		in_time = schedule_hrtimeout_range(deadline, current->timer_slack_ns,
						   HRTIMER_MODE_ABS);
	finish_wait(&arena->sleepers, &wait);
	/* Before the files are polled again. */
	smp_store_mb(queues->triggered, 0);
	return in_time;
}

static long flexsc_wait_for_news(struct flexsc_arena *arena,
				 const struct flexsc_arena_wait *request,
				 struct poll_wqueues *queues)
{
	ktime_t deadline = timens_ktime_to_host(CLOCK_MONOTONIC, request->deadline_ns);
	bool in_time = true;

	for (;;) {
		int ready = flexsc_poll_others(request, &queues->pt) ?: queues->error;

		queues->pt._qproc = NULL;
		if (ready || READ_ONCE(arena->sequence) != request->sequence)
			return min(ready, 0);
		if (signal_pending(current))
			return request->flags & FLEXSC_ARENA_WAIT_RESTARTS ?
			       -ERESTARTSYS : -ERESTARTNOHAND;
		if (!in_time)
			return -ETIMEDOUT;
		in_time = flexsc_sleep(arena, queues, request->sequence,
				       request->deadline_ns < 0 ? NULL : &deadline);
	}
}

long flexsc_arena_wait(struct flexsc_arena *arena, const void __user *from)
{
	struct flexsc_arena_wait request;
	struct poll_wqueues queues;
	long result;

	if (copy_from_user(&request, from, sizeof(request)))
		return -EFAULT;
	if ((request.flags & ~FLEXSC_ARENA_WAIT_RESTARTS) || request.reserved ||
	    request.nr_pollfds > rlimit(RLIMIT_NOFILE))
		return -EINVAL;
	result = set_user_sigmask(u64_to_user_ptr(request.sigmask), sizeof(sigset_t));
	if (result)
		return result;

	if (flexsc_any_dirty(arena))
		wake_up(&arena->pump_queue);
	poll_initwait(&queues);
	result = flexsc_wait_for_news(arena, &request, &queues);
	poll_freewait(&queues);

	restore_saved_sigmask_unless(result == -ERESTARTSYS || result == -ERESTARTNOHAND);
	return result;
}
