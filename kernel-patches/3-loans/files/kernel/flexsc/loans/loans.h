/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Sockets on loan to a thread, the "borrower". <uapi/linux/flexsc_loans.h>
 * explains loans, rounds, banks, offers and the lender.
 *
 * Every system call and file operation on a socket settles its loan first. So
 * does whoever takes the socket's lock, which covers the callers inside the
 * kernel. TCP thus never acts on a call while a loan holds reads or writes that
 * the socket has not seen.
 *
 * The borrower can rewrite shared memory at any time. The kernel reads a loan's
 * state once, and bounds it by its own record.
 *
 * Lock order: lender->mutex, an epoll's mutex or the list of borrowers,
 * borrower->mutex, lender->help_mutex, a socket.
 */
#ifndef _KERNEL_FLEXSC_LOANS_H
#define _KERNEL_FLEXSC_LOANS_H

#include <linux/flexsc_loans.h>
#include <linux/mutex.h>

#include "../context.h"

/*
 * The kernel's own record of a loan. Until the loan is settled, i_private of
 * the socket's inode points to it. Before the loan is made, the record holds a
 * "candidate": a socket that epoll_wait() is reporting.
 */
struct flexsc_record {
	struct flexsc_borrower	*borrower;
	struct flexsc_loan	*loan;
	union {
		struct file	*file;		/* while it is only a candidate */
		struct sock	*sk;		/* held until the round ends */
	};
	union {
		int		fd;		/* while it is only a candidate */
		u32		copied_seq;	/* sequence number of the first lent byte */
	};
	u16			bytes;
	u16			room;
	bool			out;		/* the loan is not yet settled */
	bool			used;
};

/* The kernel's state for one bank of loans. A thread with a lender has two. */
struct flexsc_borrower {
	struct flexsc_loans	*shared;
	struct flexsc_borrower	*twin;		/* the other bank, or NULL */
	struct task_struct	*task;
	struct list_head	link;		/* in flexsc_borrowers */
	struct delayed_work	timer;
	unsigned long		map_addr;
	u32			map_size;
	int			request_nr;	/* the epoll call that registered, or -1 */

	/*
	 * Only the thread that lends uses these: the lender while it is active,
	 * and otherwise the borrower.
	 */
	unsigned int		nr_candidates;
	unsigned int		received_end;
	unsigned int		rounds_to_skip;
	unsigned int		backoff;	/* the next value for @rounds_to_skip */
	u32			replies_seen;	/* reply_end at the borrower's last sleep */
	bool			slept;		/* the borrower slept in this epoll_wait() */

	/* Protects the fields below. */
	struct mutex		mutex;
	unsigned long		round_start;	/* in jiffies */
	bool			is_over;	/* flexsc_count_recalled() has run */
	unsigned int		nr_records;
	struct flexsc_record	records[FLEXSC_NR_LOANS];
};

/* borrower.c */
int flexsc_become_borrower(struct flexsc_ctx *ctx, const struct flexsc_params *params);
void flexsc_stop_borrowing(struct flexsc_ctx *ctx);
bool flexsc_filter_permits_loans(struct task_struct *task, int request_nr);
bool flexsc_is_traced(struct task_struct *task);
bool flexsc_may_lend(struct flexsc_borrower *borrower);

/* lender.c */
struct flexsc_lender *flexsc_new_lender(struct flexsc_ctx *ctx);
void flexsc_end_lender(struct flexsc_lender *lender);
bool flexsc_lender_is_active(const struct flexsc_lender *lender);
void flexsc_pause_lender(struct flexsc_lender *lender);
long flexsc_help_lender(struct flexsc_lender *lender);

/* Returns the bank that the thread holds according to shared memory. @first is bank 0. */
static inline struct flexsc_borrower *flexsc_held_bank(struct flexsc_borrower *first)
{
	return first->twin && (READ_ONCE(first->shared->turn) & FLEXSC_TURN_HELD) ?
	       first->twin : first;
}

/* round.c */
enum flexsc_settling {
	FLEXSC_SETTLE_REPLIES,	/* the loans that hold a reply */
	FLEXSC_SETTLE_USED,	/* those, and the loans that were read from */
	FLEXSC_SETTLE_ALL,
};

void flexsc_settle_loans(struct flexsc_borrower *borrower, enum flexsc_settling which);
void flexsc_count_recalled(struct flexsc_borrower *borrower);
/*
 * Settles a bank's loans from the last to the first, since the lender may be
 * working from the first. If @turn is not NULL, stops as soon as it shows an
 * offer.
 */
void flexsc_settle_backwards(struct flexsc_borrower *borrower, const u32 *turn);
void flexsc_close_round(struct flexsc_borrower *borrower);
u32 flexsc_max_loan(const struct flexsc_borrower *borrower);
void flexsc_add_records(struct flexsc_borrower *borrower, unsigned int count);
void flexsc_start_round(struct flexsc_borrower *borrower, bool slept);
void flexsc_start_timer(struct flexsc_borrower *borrower);
void flexsc_round_timer(struct work_struct *work);
long flexsc_borrow(struct flexsc_ctx *ctx, int fd);
long flexsc_send_now(struct flexsc_ctx *ctx);

/* stream.c */
bool flexsc_is_tcp(struct file *file);
const struct flexsc_record *flexsc_record_of(struct file *file);
bool flexsc_lend(struct flexsc_record *record, struct file *file, int fd, u32 max_bytes,
		 u32 max_room);
void flexsc_settle_record(struct flexsc_record *record);

#endif
