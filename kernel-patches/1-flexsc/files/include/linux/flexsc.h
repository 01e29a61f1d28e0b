/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks that the rest of the kernel calls. */
#ifndef _LINUX_FLEXSC_H
#define _LINUX_FLEXSC_H

#include <linux/sched.h>

struct inode;
struct vm_fault;

#ifdef CONFIG_FLEXSC

void flexsc_unregister(long exit_code);
void flexsc_worker_sleeping(struct flexsc_worker *worker);
void flexsc_worker_tick(struct flexsc_worker *worker);
struct task_struct *flexsc_works_for(struct task_struct *task);
bool flexsc_inode_is_quick(const struct inode *inode, bool opening);
bool flexsc_defers_fault(const struct vm_fault *vmf);
bool flexsc_fault_was_refused(void);

static inline void flexsc_fork(struct task_struct *child)
{
	child->flexsc = NULL;
	child->flexsc_worker = NULL;
	child->flexsc_trying = false;
}

/*
 * Whether the current thread is only trying a posted call. Code that would wait
 * returns -EAGAIN instead, and a syscall thread then runs the call again.
 */
static inline bool flexsc_trying(void)
{
	return unlikely(current->flexsc_trying);
}

static inline void flexsc_exit(long exit_code)
{
	if (unlikely(current->flexsc))
		flexsc_unregister(exit_code);
}

static inline void flexsc_sleeping(struct task_struct *task)
{
	if (task->flexsc_worker)
		flexsc_worker_sleeping(task->flexsc_worker);
}

static inline void flexsc_tick(struct task_struct *task)
{
	if (task->flexsc_worker)
		flexsc_worker_tick(task->flexsc_worker);
}

#else

static inline void flexsc_fork(struct task_struct *child) { }
static inline void flexsc_exit(long exit_code) { }
static inline void flexsc_sleeping(struct task_struct *task) { }
static inline void flexsc_tick(struct task_struct *task) { }
static inline bool flexsc_trying(void) { return false; }
static inline bool flexsc_defers_fault(const struct vm_fault *vmf) { return false; }
static inline bool flexsc_fault_was_refused(void) { return false; }

static inline struct task_struct *flexsc_works_for(struct task_struct *task)
{
	return task;
}

static inline bool flexsc_inode_is_quick(const struct inode *inode, bool opening)
{
	return false;
}

#endif
#endif /* _LINUX_FLEXSC_H */
