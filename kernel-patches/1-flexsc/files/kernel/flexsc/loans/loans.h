/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Sockets on loan to a thread, the "borrower".
 *
 * The socket's own lock guards a loan, and whoever takes that lock settles it.
 * So TCP never runs for a call while the stream is in two places.
 *
 * The borrower can rewrite shared memory at any time. The kernel reads a loan's
 * state once, and bounds it by its own record.
 *
 * Lock order: an epoll's mutex, borrower->mutex, a socket.
 */
#ifndef _KERNEL_FLEXSC_LOANS_H
#define _KERNEL_FLEXSC_LOANS_H

#include <linux/flexsc_loans.h>
#include <linux/mutex.h>
#include <uapi/linux/flexsc_loans.h>

#include "../context.h"

/* The kernel's record. While it is out, it is the i_private of the socket's inode. */
struct flexsc_debt {
	struct flexsc_borrower	*borrower;
	struct flexsc_loan	*loan;
	union {
		struct file	*file;		/* while it is only a candidate */
		struct sock	*sk;		/* held until the round ends */
	};
	int			fd;
	u16			bytes;
	u16			room;
	bool			out;
	bool			used;
};

struct flexsc_borrower {
	struct flexsc_loans	*shared;
	struct delayed_work	sender;

	/* The borrower's alone. */
	unsigned int		nr_candidates;	/* behind the debts */
	unsigned int		received_end;
	unsigned int		rounds_to_skip;
	unsigned int		backoff;	/* what the next unused round skips */
	u32			replies_seen;	/* reply_end, when it last slept */
	bool			slept;		/* in this epoll_wait() */

	/* Guards the rest, and the list of debts. */
	struct mutex		mutex;
	bool			forbidden;
	unsigned long		last_active;	/* in jiffies */
	u32			calls_seen;	/* by the sender */
	unsigned int		nr_debts;
	struct flexsc_debt	debts[FLEXSC_NR_LOANS];
};

/* round.c */
int flexsc_become_borrower(struct flexsc_ctx *ctx, struct flexsc_loans *shared);
void flexsc_stop_borrowing(struct flexsc_ctx *ctx);
long flexsc_borrow(struct flexsc_ctx *ctx, int fd);
long flexsc_send_now(struct flexsc_ctx *ctx);

/* stream.c */
bool flexsc_is_tcp(struct file *file);
/* Turns a candidate into a debt, if the socket suits. */
bool flexsc_lend(struct flexsc_debt *debt, struct file *file, int fd, bool with_room);
void flexsc_collect(struct flexsc_debt *debt);

#endif
