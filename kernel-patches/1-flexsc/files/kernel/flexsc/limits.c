// SPDX-License-Identifier: GPL-2.0
/*
 * Who may use FlexSC, and how much of it one process may have.
 */
#include <linux/capability.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/sysctl.h>

#include "context.h"
#include "limits.h"

enum {
	FLEXSC_FOR_ALL,
	FLEXSC_FOR_ADMIN,
	FLEXSC_FOR_NONE,
};

static int flexsc_disabled __read_mostly = FLEXSC_FOR_ALL;
static int flexsc_max_pages __read_mostly = 4096;
static int flexsc_max_threads __read_mostly = 4096;

/* What one process uses, over all its registrations. */
struct flexsc_account {
	struct list_head	link;
	struct pid		*process;
	refcount_t		refs;
	atomic_t		threads;
	atomic_long_t		pages;
};

static LIST_HEAD(flexsc_accounts);
static DEFINE_MUTEX(flexsc_accounts_lock);

LIST_HEAD(flexsc_owners);
DEFINE_MUTEX(flexsc_owners_lock);

int flexsc_may_register(void)
{
	switch (READ_ONCE(flexsc_disabled)) {
	case FLEXSC_FOR_ALL:
		return 0;
	case FLEXSC_FOR_ADMIN:
		return capable(CAP_SYS_ADMIN) ? 0 : -EPERM;
	default:
		return -EPERM;
	}
}

/*
 * Returns a reference to the current process's account, which is created if
 * need be, or NULL. An account lasts for as long as anything is charged to it.
 */
struct flexsc_account *flexsc_get_account(void)
{
	struct flexsc_account *account;

	guard(mutex)(&flexsc_accounts_lock);
	list_for_each_entry(account, &flexsc_accounts, link) {
		if (account->process == task_tgid(current)) {
			refcount_inc(&account->refs);
			return account;
		}
	}

	account = kzalloc(sizeof(*account), GFP_KERNEL_ACCOUNT);
	if (!account)
		return NULL;
	refcount_set(&account->refs, 1);
	account->process = get_pid(task_tgid(current));
	list_add(&account->link, &flexsc_accounts);
	return account;
}

void flexsc_put_account(struct flexsc_account *account)
{
	if (!refcount_dec_and_mutex_lock(&account->refs, &flexsc_accounts_lock))
		return;
	list_del(&account->link);
	mutex_unlock(&flexsc_accounts_lock);
	put_pid(account->process);
	kfree(account);
}

bool flexsc_charge_pages(struct flexsc_account *account, unsigned int pages)
{
	refcount_inc(&account->refs);
	if (atomic_long_add_return(pages, &account->pages) <= READ_ONCE(flexsc_max_pages))
		return true;
	flexsc_uncharge_pages(account, pages);
	return false;
}

void flexsc_uncharge_pages(struct flexsc_account *account, unsigned int pages)
{
	atomic_long_sub(pages, &account->pages);
	flexsc_put_account(account);
}

bool flexsc_charge_thread(struct flexsc_ctx *ctx)
{
	if (atomic_inc_return(&ctx->account->threads) <= READ_ONCE(flexsc_max_threads))
		return true;
	flexsc_uncharge_thread(ctx);
	return false;
}

void flexsc_uncharge_thread(struct flexsc_ctx *ctx)
{
	atomic_dec(&ctx->account->threads);
}

#define FLEXSC_SYSCTL(name, max) {			\
	.procname	= #name,			\
	.data		= &name,			\
	.maxlen		= sizeof(int),			\
	.mode		= 0644,				\
	.proc_handler	= proc_dointvec_minmax,		\
	.extra1		= SYSCTL_ZERO,			\
	.extra2		= max,				\
}

static struct ctl_table flexsc_sysctls[] = {
	FLEXSC_SYSCTL(flexsc_disabled, SYSCTL_TWO),
	FLEXSC_SYSCTL(flexsc_max_pages, SYSCTL_INT_MAX),
	FLEXSC_SYSCTL(flexsc_max_threads, SYSCTL_INT_MAX),
};

static int __init flexsc_sysctl_init(void)
{
	register_sysctl_init("kernel", flexsc_sysctls);
	return 0;
}
late_initcall(flexsc_sysctl_init);
