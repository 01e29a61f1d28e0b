/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_SLEEPER_H
#define _KERNEL_FLEXSC_SLEEPER_H

#include <linux/sched.h>
#include <linux/wait.h>

/*
 * A wait queue with one task on it for good. It exists so that the task can be
 * woken on the waker's CPU, since __wake_up_on_current_cpu() takes only a wait
 * queue.
 */
struct flexsc_sleeper {
	struct wait_queue_head	head;
	struct wait_queue_entry	entry;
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

#endif
