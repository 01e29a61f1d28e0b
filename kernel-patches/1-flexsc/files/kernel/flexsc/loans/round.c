// SPDX-License-Identifier: GPL-2.0
/*
 * A round: the loans that a thread holds from one epoll_wait() to the next.
 *
 * Replies go out together when it ends. They never depend on that, though: the
 * sender, a work item, takes them when the thread sleeps or a tick has passed.
 */
#include <linux/file.h>
#include <linux/net_plug.h>
#include <linux/sched/rt.h>
#include <linux/sched/signal.h>
#include <linux/seccomp.h>
#include <linux/slab.h>
#include <net/sock.h>

#include "../guard.h"
#include "../limits.h"
#include "../stats.h"
#include "loans.h"

/* At most, after rounds whose loans went mostly unused, as when other threads do the reading. */
#define FLEXSC_ROUNDS_SKIPPED	32U
/* A thread may do other work in a round, such as accepting. The sender watches for this long. */
#define FLEXSC_PATIENCE		(HZ / 4)

DEFINE_STATIC_KEY_FALSE(flexsc_has_borrowers);

static void flexsc_collect_all(struct flexsc_borrower *borrower, bool only_replies)
{
	struct net_plug plug __uninitialized;

	lockdep_assert_held(&borrower->mutex);
	net_start_plug(&plug);
	for (unsigned int i = 0; i < borrower->nr_debts; i++) {
		struct flexsc_debt *debt = &borrower->debts[i];

		if (!only_replies || READ_ONCE(debt->loan->state.reply_bytes))
			flexsc_collect(debt);
	}
	net_finish_plug(&plug);
}

/* It takes back unused room too, once the thread has stopped using any. */
static void flexsc_send_replies(struct work_struct *work)
{
	struct flexsc_borrower *borrower = container_of(work, typeof(*borrower), sender.work);
	u32 calls = READ_ONCE(borrower->shared->calls);
	bool active;

	guard(mutex)(&borrower->mutex);
	if (calls != borrower->calls_seen)
		borrower->last_active = jiffies;
	borrower->calls_seen = calls;
	active = borrower->nr_debts &&
		 time_before(jiffies, borrower->last_active + FLEXSC_PATIENCE);
	flexsc_collect_all(borrower, active);
	if (active)
		queue_delayed_work(system_unbound_wq, &borrower->sender, 1);
}

void __flexsc_borrower_sleeping(void)
{
	struct flexsc_borrower *borrower = current->flexsc->borrower;
	u32 end = borrower ? READ_ONCE(borrower->shared->reply_end) : 0;

	if (borrower)
		borrower->slept = true;
	if (end && end != borrower->replies_seen) {
		borrower->replies_seen = end;
		mod_delayed_work(system_unbound_wq, &borrower->sender, 0);
	}
}

static void flexsc_end_round_of(struct flexsc_borrower *borrower)
{
	struct flexsc_loans *shared = borrower->shared;
	unsigned int used = 0, recalled = 0;

	lockdep_assert_held(&borrower->mutex);
	for (unsigned int i = 0; i < borrower->nr_debts; i++)
		recalled += !READ_ONCE(borrower->debts[i].out);
	flexsc_collect_all(borrower, false);
	for (unsigned int i = 0; i < borrower->nr_debts; i++) {
		used += borrower->debts[i].used;
		sock_put(borrower->debts[i].sk);
	}

	if (used < borrower->nr_debts / 4) {
		borrower->rounds_to_skip = borrower->backoff;
		borrower->backoff = min(2 * borrower->backoff + 1, FLEXSC_ROUNDS_SKIPPED);
	} else {
		borrower->backoff = 0;
	}
	flexsc_count(sockets_detached, recalled);
	WRITE_ONCE(shared->recalled, READ_ONCE(shared->recalled) + recalled);
	WRITE_ONCE(borrower->nr_debts, 0);
	borrower->received_end = 0;
}

void __flexsc_end_round(void)
{
	struct flexsc_borrower *borrower = current->flexsc->borrower;

	if (!borrower)
		return;
	if (borrower->nr_debts) {
		/* This thread sends them now, even if it has to wait for a lock. */
		borrower->replies_seen = READ_ONCE(borrower->shared->reply_end);
		guard(mutex)(&borrower->mutex);
		flexsc_end_round_of(borrower);
	}
	borrower->slept = false;
}

/* A signal's handler may be here in the middle of the thread's use of a loan. */
static bool flexsc_may_lend(struct flexsc_borrower *borrower)
{
	return !borrower->forbidden && !READ_ONCE(borrower->shared->busy) &&
	       !seccomp_mode(&current->seccomp) && !flexsc_audited();
}

static void flexsc_count_lent(struct flexsc_borrower *borrower, unsigned int count)
{
	flexsc_count(sockets_exposed, count);
	WRITE_ONCE(borrower->shared->lent, READ_ONCE(borrower->shared->lent) + count);
}

void __flexsc_note_ready(struct file *file, int fd)
{
	struct flexsc_borrower *borrower = current->flexsc->borrower;
	struct flexsc_debt *candidate;

	if (!borrower || borrower->nr_debts || borrower->nr_candidates == FLEXSC_NR_LOANS ||
	    !flexsc_is_tcp(file))
		return;
	candidate = &borrower->debts[borrower->nr_candidates++];
	candidate->file = file;
	candidate->fd = fd;
}

static bool flexsc_worth_lending(struct flexsc_borrower *borrower, unsigned int count)
{
	u32 min_batch = READ_ONCE(borrower->shared->min_batch);

	if (!count || count < min_batch)
		return false;
	if (!borrower->rounds_to_skip || !min_batch)
		return true;
	borrower->rounds_to_skip--;
	return false;
}

void __flexsc_lend_ready(void)
{
	struct flexsc_borrower *borrower = current->flexsc->borrower;
	unsigned int count = borrower ? borrower->nr_candidates : 0, lent = 0;
	/* A real-time thread could keep the sender from running. */
	bool with_room = !rt_or_dl_task(current);

	if (!count)
		return;
	borrower->nr_candidates = 0;
	if (!flexsc_worth_lending(borrower, count))
		return;

	guard(mutex)(&borrower->mutex);
	if (!flexsc_may_lend(borrower))
		return;
	WRITE_ONCE(borrower->shared->reply_end, 0);
	WRITE_ONCE(borrower->shared->slept, borrower->slept);
	borrower->replies_seen = 0;
	count = min(count, READ_ONCE(borrower->shared->max_loans));
	for (unsigned int i = 0; i < count; i++)
		lent += flexsc_lend(&borrower->debts[lent], borrower->debts[i].file,
				    borrower->debts[i].fd, with_room);
	WRITE_ONCE(borrower->nr_debts, lent);
	flexsc_count_lent(borrower, lent);

	if (lent && with_room) {
		borrower->last_active = jiffies;
		queue_delayed_work(system_unbound_wq, &borrower->sender, 1);
	}
}

long flexsc_send_now(struct flexsc_ctx *ctx)
{
	struct flexsc_borrower *borrower = ctx->borrower;

	if (!borrower)
		return -EINVAL;
	guard(mutex)(&borrower->mutex);
	flexsc_collect_all(borrower, true);
	return 0;
}

/* For a thread that polls one socket by reading it. */
long flexsc_borrow(struct flexsc_ctx *ctx, int fd)
{
	CLASS(fd, f)(fd);
	struct flexsc_borrower *borrower = ctx->borrower;

	if (!borrower)
		return -EINVAL;
	if (!fd_file(f))
		return -EBADF;
	if (!flexsc_is_tcp(fd_file(f)))
		return -EOPNOTSUPP;

	guard(mutex)(&borrower->mutex);
	if (!flexsc_may_lend(borrower))
		return -EPERM;
	if (borrower->nr_debts == FLEXSC_NR_LOANS)
		flexsc_end_round_of(borrower);
	if (!flexsc_lend(&borrower->debts[borrower->nr_debts], fd_file(f), fd, false))
		return -EAGAIN;
	WRITE_ONCE(borrower->nr_debts, borrower->nr_debts + 1);
	flexsc_count_lent(borrower, 1);
	return 0;
}

/* For good, and in every thread, since the filter may be for them all. */
void __flexsc_forbid_loans(void)
{
	struct flexsc_ctx *ctx;

	guard(mutex)(&flexsc_owners_lock);
	list_for_each_entry(ctx, &flexsc_owners, link) {
		if (!ctx->borrower || !same_thread_group(ctx->owner, current))
			continue;
		guard(mutex)(&ctx->borrower->mutex);
		ctx->borrower->forbidden = true;
		flexsc_collect_all(ctx->borrower, false);
	}
}

int flexsc_become_borrower(struct flexsc_ctx *ctx, struct flexsc_loans *shared)
{
	struct flexsc_borrower *borrower;

	borrower = kvzalloc(sizeof(*borrower), GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!borrower)
		return -ENOMEM;
	borrower->shared = shared;
	mutex_init(&borrower->mutex);
	INIT_DELAYED_WORK(&borrower->sender, flexsc_send_replies);
	for (unsigned int i = 0; i < FLEXSC_NR_LOANS; i++) {
		borrower->debts[i].borrower = borrower;
		borrower->debts[i].loan = &shared->loans[i];
	}
	static_branch_inc(&flexsc_has_borrowers);
	ctx->borrower = borrower;
	return 0;
}

/* Nobody can find @ctx any more. */
void flexsc_stop_borrowing(struct flexsc_ctx *ctx)
{
	struct flexsc_borrower *borrower = ctx->borrower;

	if (!borrower)
		return;
	scoped_guard(mutex, &borrower->mutex)
		flexsc_end_round_of(borrower);
	cancel_delayed_work_sync(&borrower->sender);
	static_branch_dec(&flexsc_has_borrowers);
	/* For the hooks that take no lock. */
	synchronize_rcu_expedited();
	ctx->borrower = NULL;
	kvfree(borrower);
}
