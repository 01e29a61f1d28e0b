// SPDX-License-Identifier: GPL-2.0
/*
 * A round: the loans that a thread holds from one epoll_wait() to the next.
 *
 * Replies go out together when the round ends, but they do not depend on that.
 * A timer settles the loans that have been used, once the round is a tick old or
 * the thread sleeps. It settles the others at the end of a fixed term.
 */
#include <linux/file.h>
#include <linux/sched/rt.h>
#include <net/sock.h>

#include "../stats.h"
#include "loans.h"

/* The longest pause in lending, after rounds whose loans went mostly unused. */
#define FLEXSC_ROUNDS_SKIPPED	32U
/*
 * The longest that a round's loans last. An unused loan does no harm, but the
 * timer has to check it at every tick for as long as it lasts.
 */
#define FLEXSC_LOAN_TERM	(HZ / 10 - 2)

static bool flexsc_is_due(const struct flexsc_record *record, enum flexsc_settling which)
{
	union flexsc_loan_state state = { .word = READ_ONCE(record->loan->state.word) };

	return which == FLEXSC_SETTLE_ALL || state.reply_bytes ||
	       (which == FLEXSC_SETTLE_USED && state.taken);
}

void flexsc_settle_loans(struct flexsc_borrower *borrower, enum flexsc_settling which)
{
	lockdep_assert_held(&borrower->mutex);
	for (unsigned int i = 0; i < borrower->nr_records; i++)
		if (flexsc_is_due(&borrower->records[i], which))
			flexsc_settle_record(&borrower->records[i]);
}

void flexsc_round_timer(struct work_struct *work)
{
	struct flexsc_borrower *borrower = container_of(work, typeof(*borrower), timer.work);

	guard(mutex)(&borrower->mutex);
	if (borrower->nr_records &&
	    time_before(jiffies, borrower->round_start + FLEXSC_LOAN_TERM)) {
		flexsc_settle_loans(borrower, FLEXSC_SETTLE_USED);
		queue_delayed_work(system_unbound_wq, &borrower->timer, 1);
	} else {
		flexsc_settle_loans(borrower, FLEXSC_SETTLE_ALL);
	}
}

/* Each round postpones the timer, so it never fires while rounds are shorter than a tick. */
void flexsc_start_timer(struct flexsc_borrower *borrower)
{
	unsigned long now = jiffies;

	if (borrower->round_start != now || !delayed_work_pending(&borrower->timer))
		mod_delayed_work(system_unbound_wq, &borrower->timer, 1);
	borrower->round_start = now;
}

void __flexsc_borrower_sleeping(void)
{
	struct flexsc_borrower *borrower = current->flexsc->borrower;
	u32 end;

	if (!borrower)
		return;
	borrower->slept = true;
	borrower = flexsc_held_bank(borrower);
	end = READ_ONCE(borrower->shared->reply_end);
	if (end && end != READ_ONCE(borrower->replies_seen)) {
		WRITE_ONCE(borrower->replies_seen, end);
		mod_delayed_work(system_unbound_wq, &borrower->timer, 0);
	}
}

/*
 * Counts the "recalled" loans, which are those that were settled before their
 * round ended. It counts once for each round, so loans that are settled
 * afterwards are left out.
 */
void flexsc_count_recalled(struct flexsc_borrower *borrower)
{
	struct flexsc_loans *shared = borrower->shared;
	unsigned int recalled = 0;

	lockdep_assert_held(&borrower->mutex);
	if (borrower->is_over)
		return;
	borrower->is_over = true;
	for (unsigned int i = 0; i < borrower->nr_records; i++)
		recalled += !READ_ONCE(borrower->records[i].out);
	flexsc_count(sockets_detached, recalled);
	WRITE_ONCE(shared->recalled, READ_ONCE(shared->recalled) + recalled);
}

/* Settles a finished bank from its end. Stops early once @turn, if any, has an offer. */
void flexsc_settle_backwards(struct flexsc_borrower *borrower, const u32 *turn)
{
	for (unsigned int i = borrower->nr_records; i; i--) {
		if (turn && READ_ONCE(*turn) >= FLEXSC_TURN_OFFERED)
			break;
		flexsc_settle_record(&borrower->records[i - 1]);
	}
}

void flexsc_close_round(struct flexsc_borrower *borrower)
{
	unsigned int used = 0;

	lockdep_assert_held(&borrower->mutex);
	flexsc_count_recalled(borrower);
	flexsc_settle_loans(borrower, FLEXSC_SETTLE_ALL);
	for (unsigned int i = 0; i < borrower->nr_records; i++) {
		used += borrower->records[i].used;
		sock_put(borrower->records[i].sk);
	}

	/* Loans go unused if, for example, other threads do the reading. */
	if (used < borrower->nr_records / 4) {
		borrower->rounds_to_skip = borrower->backoff;
		borrower->backoff = min(2 * borrower->backoff + 1, FLEXSC_ROUNDS_SKIPPED);
	} else {
		borrower->backoff = 0;
	}
	borrower->is_over = false;
	borrower->nr_records = 0;
	borrower->received_end = 0;
}

static void flexsc_end_round_of(struct flexsc_borrower *borrower)
{
	if (!READ_ONCE(borrower->nr_records))
		return;
	/*
	 * This thread is about to send the replies itself. Mark them as seen, so
	 * that sleeping on a lock does not fire the timer for them.
	 */
	WRITE_ONCE(borrower->replies_seen, READ_ONCE(borrower->shared->reply_end));
	guard(mutex)(&borrower->mutex);
	flexsc_close_round(borrower);
}

void __flexsc_end_round(void)
{
	struct flexsc_borrower *borrower = current->flexsc->borrower;

	if (!borrower)
		return;
	if (borrower->twin) {
		flexsc_pause_lender(current->flexsc->lender);
		flexsc_end_round_of(borrower->twin);
	}
	flexsc_end_round_of(borrower);
	borrower->slept = false;
}

/*
 * Returns the limit on a loan's bytes and on its room. A real-time thread could
 * keep the timer from running, so it gets only empty loans.
 */
u32 flexsc_max_loan(const struct flexsc_borrower *borrower)
{
	if (rt_or_dl_task(borrower->task))
		return 0;
	return min(READ_ONCE(borrower->shared->max_bytes), FLEXSC_MAX_LOAN);
}

void flexsc_add_records(struct flexsc_borrower *borrower, unsigned int count)
{
	borrower->nr_records += count;
	flexsc_count(sockets_exposed, count);
	WRITE_ONCE(borrower->shared->lent, READ_ONCE(borrower->shared->lent) + count);
}

void __flexsc_note_ready(struct file *file, int fd)
{
	struct flexsc_borrower *borrower = current->flexsc->borrower;
	struct flexsc_record *candidate;

	if (!borrower || flexsc_lender_is_active(current->flexsc->lender) ||
	    borrower->nr_records || borrower->nr_candidates == FLEXSC_NR_LOANS ||
	    !flexsc_is_tcp(file))
		return;
	candidate = &borrower->records[borrower->nr_candidates++];
	candidate->file = file;
	candidate->fd = fd;
}

static bool flexsc_worth_lending(struct flexsc_borrower *borrower, unsigned int count)
{
	u32 min_batch = READ_ONCE(borrower->shared->min_batch);

	if (count < min_batch)
		return false;
	if (!borrower->rounds_to_skip || !min_batch)
		return true;
	borrower->rounds_to_skip--;
	return false;
}

void flexsc_start_round(struct flexsc_borrower *borrower, bool slept)
{
	WRITE_ONCE(borrower->shared->reply_end, 0);
	WRITE_ONCE(borrower->shared->slept, slept);
	WRITE_ONCE(borrower->replies_seen, 0);
}

void __flexsc_lend_ready(void)
{
	struct flexsc_borrower *borrower = current->flexsc->borrower;
	unsigned int count = borrower ? borrower->nr_candidates : 0, lent = 0;
	u32 limit;

	if (!count)
		return;
	borrower->nr_candidates = 0;
	if (!flexsc_worth_lending(borrower, count))
		return;

	guard(mutex)(&borrower->mutex);
	if (!flexsc_may_lend(borrower))
		return;
	flexsc_start_round(borrower, borrower->slept);
	limit = flexsc_max_loan(borrower);
	count = min(count, READ_ONCE(borrower->shared->max_loans));
	for (unsigned int i = 0; i < count; i++)
		lent += flexsc_lend(&borrower->records[lent], borrower->records[i].file,
				    borrower->records[i].fd, limit, limit);
	flexsc_add_records(borrower, lent);
	if (lent && limit)
		flexsc_start_timer(borrower);
}

long flexsc_send_now(struct flexsc_ctx *ctx)
{
	struct flexsc_borrower *borrower = ctx->borrower;

	if (!borrower)
		return -EINVAL;
	borrower = flexsc_held_bank(borrower);
	guard(mutex)(&borrower->mutex);
	flexsc_settle_loans(borrower, FLEXSC_SETTLE_REPLIES);
	return 0;
}

/* Serves FLEXSC_WAIT_BORROW: lends one socket to a thread that polls it by reading. */
long flexsc_borrow(struct flexsc_ctx *ctx, int fd)
{
	CLASS(fd, f)(fd);
	struct flexsc_borrower *borrower = ctx->borrower;
	struct flexsc_record *record;

	if (!borrower)
		return -EINVAL;
	flexsc_pause_lender(ctx->lender);
	if (!fd_file(f))
		return -EBADF;
	if (!flexsc_is_tcp(fd_file(f)))
		return -EOPNOTSUPP;
	__flexsc_socket_settle(sock_from_file(fd_file(f)));

	guard(mutex)(&borrower->mutex);
	if (!flexsc_may_lend(borrower))
		return -EPERM;
	if (borrower->nr_records == FLEXSC_NR_LOANS)
		flexsc_close_round(borrower);
	record = &borrower->records[borrower->nr_records];
	if (!flexsc_lend(record, fd_file(f), fd, flexsc_max_loan(borrower), 0))
		return -EAGAIN;
	flexsc_add_records(borrower, 1);

	/* If the timer is pending, this loan ends with the others of its round. */
	if (record->bytes && !delayed_work_pending(&borrower->timer))
		flexsc_start_timer(borrower);
	return 0;
}
