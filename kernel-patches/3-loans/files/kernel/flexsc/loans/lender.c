// SPDX-License-Identifier: GPL-2.0
/*
 * The lender: a syscall thread on another core, the network core. While the borrower
 * serves the loans of one bank, the lender sends the replies of the other bank,
 * fills it with the sockets that have become ready, and offers it as the next round.
 *
 * An offer is only a copy, as a loan is. Each of its events is valid only while its
 * loan is open, and no event is taken off epoll's ready list. So the borrower can
 * call epoll_wait() at any time. It has to do so at once if anything but a TCP
 * socket is ready, and after one more round if a socket has anything but plain data.
 */
#include <linux/delay.h>
#include <linux/file.h>
#include <linux/poll.h>
#include <linux/resume_user_mode.h>
#include <linux/sched/clock.h>
#include <linux/sched/stat.h>
#include <linux/sched/task.h>
#include <linux/seccomp.h>
#include <linux/slab.h>
#include <net/sock.h>
#include <asm/unistd.h>
/* This header does not include what it needs, so it follows the others. */
#include <linux/eventpoll.h>

#include "../stats.h"
#include "../worker.h"
#include "loans.h"

/*
 * The unit of the times below, normally a microsecond. It is stretched under KASAN,
 * where a round would otherwise outlast every offer, and no test would take one.
 */
#define FLEXSC_LENDER_USEC	(NSEC_PER_USEC * (IS_ENABLED(CONFIG_KASAN) ? 40 : 1))
/* If the borrower takes no offer for this long, it has other work, and the lender sleeps. */
#define FLEXSC_OFFER_NS		(2000 * FLEXSC_LENDER_USEC)
/* The pause between scans of the ready list, which lets epoll_ctl() get the epoll's mutex. */
#define FLEXSC_LOOK_NS		(8 * FLEXSC_LENDER_USEC)
/*
 * How long the borrower waits for an offer: PATIENCE while the lender is still at
 * work, and MOMENT once the lender has scanned and found nothing.
 */
#define FLEXSC_PATIENCE_NS	(200 * FLEXSC_LENDER_USEC)
#define FLEXSC_MOMENT_NS	(30 * FLEXSC_LENDER_USEC)
/* The lender's thread is created only after this many rounds, and not for a stray one. */
#define FLEXSC_ROUNDS_FOR_THREAD 8
/* The thread exits after this long idle, because an unshared file table is faster. */
#define FLEXSC_LENDER_IDLE	(2 * HZ)

struct flexsc_lender {
	struct flexsc_ctx	*ctx;
	struct flexsc_borrower	*banks[2];
	struct list_head	link;		/* in flexsc_lenders */
	const struct file	*epoll;		/* only compared, never dereferenced */
	unsigned int		rounds;		/* rounds with no @task; borrower only */

	/*
	 * Protects @settling, the bank that the lender is settling, or NULL. The
	 * lender holds that bank's mutex until it has cleared @settling. So the
	 * borrower can help to settle the bank while it holds only this mutex.
	 */
	struct mutex		help_mutex;
	struct flexsc_borrower	*settling;

	/* Protects the fields below. Only the borrower makes the lender active. */
	struct mutex		mutex;
	struct task_struct	*task;		/* the lender's thread, or NULL */
	bool			active;
	u32			held;		/* the borrower's bank, as last seen */
	int			fd;		/* descriptor of @epoll */
	u32			max_loans;
	u32			max_bytes;
	u32			dry;		/* the turn as the last scan left it */
	u64			deadline;	/* time by which an offer must be taken */
};

static LIST_HEAD(flexsc_lenders);
static DEFINE_MUTEX(flexsc_lenders_lock);

static atomic_t *flexsc_turn(const struct flexsc_lender *lender)
{
	return (atomic_t *)&lender->banks[0]->shared->turn;
}

static struct flexsc_borrower *flexsc_free_bank(const struct flexsc_lender *lender)
{
	return lender->banks[!lender->held];
}

static struct flexsc_lender *flexsc_current_lender(void)
{
	return current->flexsc_worker->ctx->lender;
}

/* Withdraws the offer. Returns the previous value of the turn, flexsc_loans.turn. */
static u32 flexsc_retract(const struct flexsc_lender *lender)
{
	return atomic_fetch_and(FLEXSC_TURN_HELD, flexsc_turn(lender));
}

static void flexsc_deactivate(struct flexsc_lender *lender)
{
	lockdep_assert_held(&lender->mutex);
	if (!lender->active)
		return;
	lender->held = flexsc_retract(lender) & FLEXSC_TURN_HELD;
	scoped_guard(mutex, &flexsc_free_bank(lender)->mutex)
		flexsc_close_round(flexsc_free_bank(lender));
	/* Pairs with flexsc_lender_is_active(). */
	smp_store_release(&lender->active, false);
}

/*
 * While this returns false, the lender leaves both banks to the borrower. Only the
 * borrower can make the lender active again.
 */
bool flexsc_lender_is_active(const struct flexsc_lender *lender)
{
	/* Pairs with flexsc_deactivate(). */
	return lender && smp_load_acquire(&lender->active);
}

void flexsc_pause_lender(struct flexsc_lender *lender)
{
	if (!flexsc_lender_is_active(lender))
		return;
	guard(mutex)(&lender->mutex);
	flexsc_deactivate(lender);
}

/*
 * Spins until the lender makes an offer or stops looking, or time runs out. Even a
 * lender that has found nothing gets a moment more, because falling back to
 * epoll_wait() costs time on both cores.
 */
static void flexsc_await_offer(const struct flexsc_lender *lender)
{
	u64 start = local_clock();
	u32 turn;

	do {
		cpu_relax();
		turn = atomic_read(flexsc_turn(lender));
	} while ((turn & ~FLEXSC_TURN_HELD) == FLEXSC_TURN_MORE && !need_resched() &&
		 local_clock() - start < (turn == READ_ONCE(lender->dry) ? FLEXSC_MOMENT_NS :
									   FLEXSC_PATIENCE_NS));
}

/*
 * Settles the bank that the borrower has given up, starting from its first loan. The
 * borrower may help from the other end, in flexsc_help_lender().
 */
static void flexsc_take_back(struct flexsc_lender *lender)
{
	struct flexsc_borrower *bank = flexsc_free_bank(lender);

	guard(mutex)(&bank->mutex);
	flexsc_count_recalled(bank);
	scoped_guard(mutex, &lender->help_mutex)
		lender->settling = bank;
	flexsc_settle_loans(bank, FLEXSC_SETTLE_ALL);
	scoped_guard(mutex, &lender->help_mutex)
		lender->settling = NULL;
	flexsc_close_round(bank);
}

/*
 * Serves FLEXSC_EPOLL_HELP. The borrower has found no offer, and calling
 * epoll_wait() would retract the one that is being prepared. So it sends replies
 * meanwhile: first those of the previous round, and then those of its own bank.
 */
long flexsc_help_lender(struct flexsc_lender *lender)
{
	struct flexsc_borrower *bank;

	if (!lender)
		return -ENXIO;
	scoped_guard(mutex, &lender->help_mutex)
		if (lender->settling)
			flexsc_settle_backwards(lender->settling, NULL);

	bank = flexsc_held_bank(lender->banks[0]);
	scoped_guard(mutex, &bank->mutex) {
		flexsc_count_recalled(bank);
		flexsc_settle_backwards(bank, &lender->banks[0]->shared->turn);
	}

	flexsc_await_offer(lender);
	return 0;
}

enum flexsc_sight flexsc_lender_sees(struct file *file, int fd)
{
	struct flexsc_lender *lender = flexsc_current_lender();
	const struct flexsc_record *record;

	if (!flexsc_is_tcp(file)) {
		flexsc_retract(lender);
		return FLEXSC_SIGHT_STOP;
	}

	guard(rcu)();
	record = flexsc_record_of(file);
	/* A loan does not report EOF, or the same socket's item under another descriptor. */
	if (record && record->borrower->task == lender->ctx->owner)
		return READ_ONCE(sock_from_file(file)->sk->sk_state) == TCP_ESTABLISHED &&
		       READ_ONCE(record->loan->fd) == fd ? FLEXSC_SIGHT_LENT : FLEXSC_SIGHT_HIDDEN;
	return flexsc_free_bank(lender)->nr_records < lender->max_loans ? FLEXSC_SIGHT_NEW :
									  FLEXSC_SIGHT_STOP;
}

/*
 * Lends a ready socket into the bank on offer. Returns false if the event has to be
 * left to epoll_wait(). A loan can show only that there are bytes to read, so no
 * other kind of event is offered.
 */
bool flexsc_lender_adds(struct file *file, int fd, __poll_t events, u64 data)
{
	struct flexsc_lender *lender = flexsc_current_lender();
	struct flexsc_borrower *bank = flexsc_free_bank(lender);
	struct flexsc_record *record;

	if (events & ~(EPOLLIN | EPOLLRDNORM))
		return false;

	guard(mutex)(&bank->mutex);
	record = &bank->records[bank->nr_records];
	if (!bank->nr_records)
		flexsc_start_round(bank, false);
	if (!flexsc_lend(record, file, fd, lender->max_bytes, lender->max_bytes))
		return false;
	WRITE_ONCE(record->loan->events, (__force u32)events);
	WRITE_ONCE(record->loan->data, data);
	if (!bank->nr_records)
		flexsc_start_timer(bank);
	flexsc_add_records(bank, 1);
	/* An item can outlive its descriptor, and then its loan is closed from the start. */
	return READ_ONCE(record->loan->state.flags) & FLEXSC_LOAN_OPEN;
}

/*
 * Returns true if the lender may still make loans. The borrower may have changed its
 * credentials or its filters since it cloned the lender. Another thread may also
 * have given it a filter just before the clone, which the lender then shares.
 */
static bool flexsc_may_offer(struct flexsc_worker *worker)
{
	struct flexsc_ctx *ctx = worker->ctx;

	return !flexsc_identity_stale(worker) && !flexsc_is_traced(ctx->owner) &&
	       flexsc_filter_permits_loans(current, ctx->lender->banks[0]->request_nr);
}

/*
 * Adds the sockets that are ready to the offer. Returns false if the lender has to
 * stop. If the borrower takes the offer meanwhile, it does not use the loans that
 * were just added. They are settled with the rest of their bank, and then lent
 * again.
 */
static bool flexsc_extend_offer(struct flexsc_lender *lender, struct flexsc_worker *worker,
				int turn)
{
	CLASS(fd, f)(lender->fd);
	struct flexsc_borrower *bank = flexsc_free_bank(lender);
	u32 more;

	if (fd_file(f) != lender->epoll || !file_is_epoll(fd_file(f)) || !flexsc_may_offer(worker))
		return false;
	more = epoll_show_lender(fd_file(f)) ? FLEXSC_TURN_MORE : 0;

	/*
	 * Check again under the bank's mutex. __flexsc_seccomp_changed() settles
	 * loans under it, so either that sees the new loans or this sees the new
	 * filter.
	 */
	guard(mutex)(&bank->mutex);
	if (!flexsc_may_offer(worker))
		return false;
	more |= lender->held | bank->nr_records * FLEXSC_TURN_OFFERED;
	if (more == turn || atomic_try_cmpxchg(flexsc_turn(lender), &turn, more))
		WRITE_ONCE(lender->dry, more);
	return true;
}

/*
 * Makes one pass: settles a bank that the borrower has given up, and then extends
 * the offer or deactivates the lender. Returns the turn that it read.
 */
static u32 flexsc_lend_once(struct flexsc_lender *lender, struct flexsc_worker *worker)
{
	/* Pairs with the borrower's exchange: it has finished with the bank that it gave up. */
	u32 turn = atomic_read_acquire(flexsc_turn(lender));

	if ((turn & FLEXSC_TURN_HELD) != lender->held) {
		lender->held = turn & FLEXSC_TURN_HELD;
		lender->deadline = local_clock() + FLEXSC_OFFER_NS;
		flexsc_count(offers_taken, !!(turn & FLEXSC_TURN_MORE));
		flexsc_take_back(lender);
	}
	if (local_clock() > lender->deadline ||
	    ((turn & FLEXSC_TURN_MORE) ? !flexsc_extend_offer(lender, worker, turn) :
					 turn < FLEXSC_TURN_OFFERED))
		flexsc_deactivate(lender);
	return turn;
}

/*
 * Pauses between passes, until the borrower switches banks or FLEXSC_LOOK_NS is up.
 * This spins without lender->mutex, which the borrower may want. RCU keeps the banks
 * from being freed.
 */
static void flexsc_await_borrower(struct flexsc_lender *lender, u32 turn)
{
	u64 start = local_clock(), now = start;

	scoped_guard(rcu) {
		while (now - start < FLEXSC_LOOK_NS && flexsc_lender_is_active(lender) &&
		       !((atomic_read(flexsc_turn(lender)) ^ turn) & FLEXSC_TURN_HELD)) {
			cpu_relax();
			now = local_clock();
		}
	}
	flexsc_count(spin_ns, now - start);
	/* Give way to other lenders, or to the borrower, if they share this core. */
	if (!single_task_running() && flexsc_lender_is_active(lender))
		usleep_idle_range(FLEXSC_LOOK_NS / NSEC_PER_USEC, FLEXSC_LOOK_NS / NSEC_PER_USEC);
	cond_resched();
}

/*
 * Sleeps while the lender is inactive. Returns false if it has been idle for
 * FLEXSC_LENDER_IDLE, or the registration has ended.
 */
static bool flexsc_await_round(struct flexsc_lender *lender)
{
	long left = FLEXSC_LENDER_IDLE;

	/* Pairs with the barrier in the waker's try_to_wake_up(). */
	set_current_state(TASK_INTERRUPTIBLE);
	if (!flexsc_lender_is_active(lender) && !READ_ONCE(lender->ctx->dying))
		left = schedule_timeout(left);
	__set_current_state(TASK_RUNNING);
	return left && !READ_ONCE(lender->ctx->dying);
}

static int flexsc_lender_main(void *data)
{
	struct flexsc_worker *worker = data;
	struct flexsc_lender *lender = worker->ctx->lender;

	flexsc_worker_setup(worker);
	while (flexsc_serve_signals() && flexsc_await_round(lender) &&
	       !flexsc_identity_stale(worker)) {
		u32 turn = 0;

		scoped_guard(mutex, &lender->mutex)
			if (lender->active)
				turn = flexsc_lend_once(lender, worker);
		/* Run any deferred fput(), in case the pass dropped a file's last reference. */
		if (test_thread_flag(TIF_NOTIFY_RESUME))
			resume_user_mode_work(NULL);
		flexsc_await_borrower(lender, turn);
	}

	scoped_guard(mutex, &lender->mutex) {
		flexsc_deactivate(lender);
		lender->task = NULL;
	}
	flexsc_worker_exit(worker);
}

/*
 * A thread that registered through epoll_wait() must not get round its filter. So it
 * gets a lender only if the filter would let it clone and pin a thread itself.
 */
static bool flexsc_may_make_thread(const struct flexsc_lender *lender)
{
#ifdef CONFIG_SECCOMP_FILTER
	if (seccomp_mode(&current->seccomp) && lender->banks[0]->request_nr >= 0)
		return seccomp_always_allows(current, __NR_clone) &&
		       seccomp_always_allows(current, __NR_sched_setaffinity);
#endif
	return true;
}

static void flexsc_make_thread(struct flexsc_lender *lender)
{
	struct flexsc_worker *worker;

	if (READ_ONCE(lender->task) || ++lender->rounds % FLEXSC_ROUNDS_FOR_THREAD ||
	    !flexsc_may_make_thread(lender))
		return;
	worker = flexsc_new_worker(lender->ctx, lender->ctx->cores, flexsc_lender_main);
	if (IS_ERR(worker))
		return;
	scoped_guard(mutex, &lender->mutex)
		lender->task = worker->task;
	wake_up_new_task(worker->task);
}

void __flexsc_offer_more(struct file *epoll, int fd, int maxevents)
{
	struct flexsc_lender *lender = current->flexsc->lender;
	struct flexsc_borrower *first = current->flexsc->borrower;

	if (!lender || !first->nr_records || !flexsc_max_loan(first) ||
	    flexsc_held_bank(first) != first)
		return;
	flexsc_make_thread(lender);

	guard(mutex)(&lender->mutex);
	if (!lender->task)
		return;
	lender->held = 0;
	lender->fd = fd;
	WRITE_ONCE(lender->dry, 0);
	lender->max_loans = min3(READ_ONCE(first->shared->max_loans), maxevents + 0U,
				 FLEXSC_NR_LOANS + 0U);
	lender->max_bytes = flexsc_max_loan(first);
	lender->deadline = local_clock() + FLEXSC_OFFER_NS;
	WRITE_ONCE(lender->epoll, epoll);
	WRITE_ONCE(first->shared->offered_epoll, fd);
	/*
	 * Pairs with the barrier in __flexsc_epoll_changed(): either that function
	 * retracts this offer, or the lender sees the change.
	 */
	atomic_xchg(flexsc_turn(lender), FLEXSC_TURN_MORE);
	WRITE_ONCE(lender->active, true);
	wake_up_process(lender->task);
}

void __flexsc_epoll_changed(const struct file *epoll, struct file *ready)
{
	struct flexsc_lender *lender;

	if (list_empty(&flexsc_lenders) || (ready && flexsc_is_tcp(ready)))
		return;
	/* Pairs with __flexsc_offer_more(). */
	smp_mb();
	guard(rcu)();
	list_for_each_entry_rcu(lender, &flexsc_lenders, link)
		if (READ_ONCE(lender->epoll) == epoll)
			flexsc_retract(lender);
}

/* flexsc_put_ctx() frees the lender, since its thread may outlive the registration. */
struct flexsc_lender *flexsc_new_lender(struct flexsc_ctx *ctx)
{
	struct flexsc_lender *lender = kzalloc(sizeof(*lender), GFP_KERNEL_ACCOUNT);

	if (!lender)
		return NULL;
	lender->ctx = ctx;
	lender->banks[0] = ctx->borrower;
	lender->banks[1] = ctx->borrower->twin;
	mutex_init(&lender->help_mutex);
	mutex_init(&lender->mutex);

	guard(mutex)(&flexsc_lenders_lock);
	list_add_rcu(&lender->link, &flexsc_lenders);
	return lender;
}

/*
 * Stops the lender of a registration that is ending. After an RCU grace period, the
 * lender no longer touches the banks.
 */
void flexsc_end_lender(struct flexsc_lender *lender)
{
	scoped_guard(mutex, &flexsc_lenders_lock)
		list_del_rcu(&lender->link);

	guard(mutex)(&lender->mutex);
	flexsc_deactivate(lender);
	if (lender->task)
		wake_up_process(lender->task);
}
