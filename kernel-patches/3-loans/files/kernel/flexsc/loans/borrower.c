// SPDX-License-Identifier: GPL-2.0
/*
 * Which threads may borrow.
 *
 * A call that a loan serves never enters the kernel. So a thread gets loans only
 * while nothing needs to see those calls: no tracer, no audit rule, and no seccomp
 * filter that could deny one.
 */
#include <linux/audit.h>
#include <linux/compat.h>
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/sched/signal.h>
#include <linux/seccomp.h>
#include <linux/slab.h>
#include <net/sock.h>
#include <asm/syscall.h>

#include "loans.h"

DEFINE_STATIC_KEY_FALSE(flexsc_has_borrowers);

static LIST_HEAD(flexsc_borrowers);
static DEFINE_MUTEX(flexsc_borrowers_lock);

/* The calls that a loan stands in for. */
static const u16 flexsc_hidden_calls[] = {
	__NR_read, __NR_readv, __NR_recvfrom, __NR_recvmsg,
	__NR_write, __NR_writev, __NR_sendto, __NR_sendmsg,
};

bool flexsc_filter_permits_loans(struct task_struct *task, int request_nr)
{
	if (!seccomp_mode(&task->seccomp))
		return true;
#ifdef CONFIG_SECCOMP_FILTER
	for (int i = 0; i < ARRAY_SIZE(flexsc_hidden_calls); i++)
		if (!seccomp_always_allows(task, flexsc_hidden_calls[i]))
			return false;
	return request_nr < 0 || seccomp_always_allows(task, request_nr);
#else
	return false;
#endif
}

bool flexsc_is_traced(struct task_struct *task)
{
	return test_task_syscall_work(task, SYSCALL_TRACE) ||
	       test_task_syscall_work(task, SYSCALL_EMU) ||
	       test_task_syscall_work(task, SYSCALL_USER_DISPATCH) ||
	       (audit_n_rules && test_task_syscall_work(task, SYSCALL_AUDIT));
}

/*
 * Returns true if the current thread, which is the borrower, may be given new
 * loans. Also publishes the reason for any refusal.
 */
bool flexsc_may_lend(struct flexsc_borrower *borrower)
{
	u32 refusal = 0;

	lockdep_assert_held(&borrower->mutex);
	if (!flexsc_filter_permits_loans(current, borrower->request_nr))
		refusal = FLEXSC_REFUSAL_SECCOMP;
	else if (flexsc_is_traced(current))
		refusal = FLEXSC_REFUSAL_TRACED;
	WRITE_ONCE(borrower->shared->refusal, refusal);

	/* With @busy set, this is a signal handler that interrupted the use of a loan. */
	return !refusal && !READ_ONCE(borrower->shared->busy);
}

/*
 * Settles the loans of any thread whose filters no longer permit them. The whole
 * process is checked, because SECCOMP_FILTER_FLAG_TSYNC gives a filter to every
 * thread.
 */
void __flexsc_seccomp_changed(void)
{
	struct flexsc_borrower *borrower;

	guard(mutex)(&flexsc_borrowers_lock);
	list_for_each_entry(borrower, &flexsc_borrowers, link) {
		bool permitted;

		if (!same_thread_group(borrower->task, current))
			continue;
		guard(mutex)(&borrower->mutex);
		spin_lock_irq(&current->sighand->siglock);
		permitted = flexsc_filter_permits_loans(borrower->task, borrower->request_nr);
		spin_unlock_irq(&current->sighand->siglock);
		if (!permitted) {
			WRITE_ONCE(borrower->shared->refusal, FLEXSC_REFUSAL_SECCOMP);
			flexsc_settle_loans(borrower, FLEXSC_SETTLE_ALL);
		}
	}
}

void __flexsc_net_settle(const struct net *net)
{
	struct flexsc_borrower *borrower;

	if (!flexsc_lending())
		return;
	guard(mutex)(&flexsc_borrowers_lock);
	list_for_each_entry(borrower, &flexsc_borrowers, link) {
		guard(mutex)(&borrower->mutex);
		for (unsigned int i = 0; i < borrower->nr_records; i++)
			if (net_eq(sock_net(borrower->records[i].sk), net))
				flexsc_settle_record(&borrower->records[i]);
	}
}
EXPORT_SYMBOL_GPL(__flexsc_net_settle);

static struct flexsc_borrower *flexsc_new_bank(struct flexsc_ctx *ctx,
					       const struct flexsc_params *params, u32 index)
{
	struct flexsc_borrower *borrower;

	borrower = kvzalloc(sizeof(*borrower), GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!borrower)
		return NULL;
	borrower->shared =
		(void *)ctx->control + params->map_size - (index + 1) * FLEXSC_LOANS_SIZE;
	borrower->task = current;
	borrower->map_addr = params->map_addr;
	borrower->map_size = params->map_size;
	borrower->request_nr = syscall_get_nr(current, current_pt_regs());
	if (borrower->request_nr == __NR_flexsc_register)
		borrower->request_nr = -1;
	mutex_init(&borrower->mutex);
	INIT_DELAYED_WORK(&borrower->timer, flexsc_round_timer);
	for (unsigned int i = 0; i < FLEXSC_NR_LOANS; i++) {
		borrower->records[i].borrower = borrower;
		borrower->records[i].loan = &borrower->shared->loans[i];
	}
	return borrower;
}

static bool flexsc_add_lender(struct flexsc_ctx *ctx, const struct flexsc_params *params)
{
	struct flexsc_borrower *twin = flexsc_new_bank(ctx, params, 1);

	if (!twin)
		return false;
	twin->twin = ctx->borrower;
	ctx->borrower->twin = twin;
	ctx->lender = flexsc_new_lender(ctx);
	if (!ctx->lender)
		kvfree(twin);
	return ctx->lender;
}

int flexsc_become_borrower(struct flexsc_ctx *ctx, const struct flexsc_params *params)
{
	struct flexsc_borrower *borrower = flexsc_new_bank(ctx, params, 0);

	ctx->borrower = borrower;
	if (!borrower || (params->nr_cores && !flexsc_add_lender(ctx, params))) {
		ctx->borrower = NULL;
		kvfree(borrower);
		return -ENOMEM;
	}
	static_branch_inc(&flexsc_has_borrowers);

	guard(mutex)(&flexsc_borrowers_lock);
	list_add(&borrower->link, &flexsc_borrowers);
	if (borrower->twin)
		list_add(&borrower->twin->link, &flexsc_borrowers);
	/* Another thread may have given this one a filter before it was on the list. */
	scoped_guard(mutex, &borrower->mutex)
		flexsc_may_lend(borrower);
	return 0;
}

static void flexsc_close_bank(struct flexsc_borrower *borrower)
{
	scoped_guard(mutex, &borrower->mutex)
		flexsc_close_round(borrower);
	scoped_guard(mutex, &flexsc_borrowers_lock)
		list_del(&borrower->link);
	cancel_delayed_work_sync(&borrower->timer);
}

void flexsc_stop_borrowing(struct flexsc_ctx *ctx)
{
	struct flexsc_borrower *borrower = ctx->borrower;

	if (!borrower)
		return;
	if (borrower->twin) {
		flexsc_end_lender(ctx->lender);
		flexsc_close_bank(borrower->twin);
	}
	flexsc_close_bank(borrower);
	static_branch_dec(&flexsc_has_borrowers);
	/* The hooks that take no lock may still be looking at a record, or at the lender. */
	synchronize_rcu_expedited();
	ctx->borrower = NULL;
	kvfree(borrower->twin);
	kvfree(borrower);
}

/*
 * Serves FLEXSC_EPOLL_REGISTER. The thread's filter may deny flexsc_register(), so
 * this way of registering grants loans and nothing else.
 */
static int flexsc_register_for_loans(void __user *params)
{
	if (!flexsc_filter_permits_loans(current, syscall_get_nr(current, current_pt_regs())))
		return -EACCES;
	return flexsc_register(params, sizeof(struct flexsc_params), true);
}

static int flexsc_unregister_for_loans(struct flexsc_borrower *borrower)
{
	unsigned long address = borrower->map_addr, size = borrower->map_size;

	flexsc_unregister(0);
	return vm_munmap(address, size);
}

/* Serves an epoll_wait() whose maxevents is one of FLEXSC_EPOLL_*. */
int flexsc_loan_request(int request, int fd, void __user *data)
{
	struct flexsc_ctx *ctx = current->flexsc;

	if (current->flexsc_worker || in_compat_syscall())
		return -EINVAL;
	if (request == FLEXSC_EPOLL_REGISTER)
		return flexsc_register_for_loans(data);
	if (!ctx || !ctx->borrower || ctx->borrower->request_nr < 0)
		return -ENXIO;

	if (request == FLEXSC_EPOLL_UNREGISTER)
		return flexsc_unregister_for_loans(ctx->borrower);
	if (request == FLEXSC_EPOLL_WIPE)
		return do_madvise(current->mm, (unsigned long)data, PAGE_SIZE, MADV_WIPEONFORK);
	if (request == FLEXSC_EPOLL_HELP)
		return flexsc_help_lender(ctx->lender);
	return request == FLEXSC_EPOLL_BORROW ? flexsc_borrow(ctx, fd) : flexsc_send_now(ctx);
}
