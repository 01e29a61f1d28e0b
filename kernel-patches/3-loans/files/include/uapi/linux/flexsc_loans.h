/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * Loans: a TCP socket's next bytes, and room for its reply, in shared memory.
 *
 * A thread that registers with FLEXSC_REGISTER_LOANS finds a struct
 * flexsc_loans at the end of its mapping. Each epoll_wait() of that thread
 * settles the loans of the last one, and lends it the sockets that it reports.
 *
 * A loan is only a copy. The bytes stay in the socket until it is settled, and
 * any call on the socket, by anyone, settles it first. A loan that has been used
 * is settled within two ticks, and none lasts longer than 100 ms, unless it has
 * neither bytes nor room. A real-time task that takes the whole core delays both.
 *
 * A thread that also names a core gets a second struct flexsc_loans, just before
 * the first. It holds one of these two banks. Meanwhile a syscall thread on that
 * core, the lender, settles the other and fills it with the next round, which it
 * offers in place of the next epoll_wait(). A round that epoll_wait() itself
 * lends is always in bank 0, and only such a round sets the lender going.
 * Bank 0's @busy stands for both banks.
 */
#ifndef _UAPI_LINUX_FLEXSC_LOANS_H
#define _UAPI_LINUX_FLEXSC_LOANS_H

#include <linux/types.h>

#define FLEXSC_NR_LOANS		1024
#define FLEXSC_LOAN_INDEX	4096
#define FLEXSC_LOAN_AREA	(256 << 10)
#define FLEXSC_MAX_LOAN		(32 << 10)

/*
 * flexsc_loan.flags. The kernel may clear any of them at any time.
 *
 * OPEN		the thread may use the loan
 * QUIET	the socket has nothing beyond it: no more data, no end, no error
 * NONBLOCK	the file has O_NONBLOCK
 */
#define FLEXSC_LOAN_OPEN	(1U << 0)
#define FLEXSC_LOAN_QUIET	(1U << 1)
#define FLEXSC_LOAN_NONBLOCK	(1U << 2)

/*
 * flexsc_loans.refusal. Something has to see the calls that a loan would hide.
 *
 * SECCOMP	a filter does not always allow them
 * TRACED	audit, ptrace or syscall user dispatch is watching the thread
 */
#define FLEXSC_REFUSAL_SECCOMP	1
#define FLEXSC_REFUSAL_TRACED	2

/*
 * A seccomp filter that lists the calls it allows does not list FlexSC's. So a
 * thread can also make its requests with epoll_wait(), epoll_pwait() or
 * epoll_pwait2(), by passing one of these as maxevents. Other kernels answer
 * EINVAL. The call that registered has to stay allowed, or lending stops.
 *
 * REGISTER	`events` points to a struct flexsc_params with FLEXSC_REGISTER_LOANS
 *		and no other flag. EACCES means that a filter rules loans out.
 * UNREGISTER	ends a registration for loans, and unmaps it
 * WIPE		madvise(MADV_WIPEONFORK) on the page at `events`. A child has no
 *		registration, and this lets it tell without making a call.
 * BORROW	as FLEXSC_WAIT_BORROW, for the socket that is passed as `epfd`
 * SEND		as FLEXSC_WAIT_SEND
 * HELP		for a thread that has finished its round, and finds no offer. It
 *		settles loans until there is one, or the lender has found nothing.
 */
#define FLEXSC_EPOLL_REGISTER	(-0x464c5800)
#define FLEXSC_EPOLL_UNREGISTER	(FLEXSC_EPOLL_REGISTER - 1)
#define FLEXSC_EPOLL_WIPE	(FLEXSC_EPOLL_REGISTER - 2)
#define FLEXSC_EPOLL_BORROW	(FLEXSC_EPOLL_REGISTER - 3)
#define FLEXSC_EPOLL_SEND	(FLEXSC_EPOLL_REGISTER - 4)
#define FLEXSC_EPOLL_HELP	(FLEXSC_EPOLL_REGISTER - 5)

/*
 * flexsc_loans.turn, of bank 0. The thread takes an offer by compare-and-exchange:
 * it flips HELD and zeroes the count, which also gives up the bank that it held.
 * Before it calls epoll_wait(), it stores 0 and goes back to bank 0.
 *
 * HELD		the bank that the thread holds
 * MORE		the lender is looking for further events
 * OFFERED	one in the count of the other bank's loans that are on offer. Each
 *		that is still OPEN stands for an event of @offered_epoll.
 */
#define FLEXSC_TURN_HELD	(1U << 0)
#define FLEXSC_TURN_MORE	(1U << 1)
#define FLEXSC_TURN_OFFERED	(1U << 16)

/* In units of this, a reply's offset fits 16 bits. */
#define FLEXSC_REPLY_UNIT	16

/* The thread changes it only whole, by compare-and-exchange, and only while OPEN. */
union flexsc_loan_state {
	struct {
		__u16	flags;
		__u16	taken;		/* of the bytes that were lent */
		__u16	reply_at;	/* in flexsc_loans.replies */
		__u16	reply_bytes;	/* which are there before they count here */
	};
	__u64	word;
};

struct flexsc_loan {
	union flexsc_loan_state	state;
	__s32	fd;
	__u32	at;		/* in flexsc_loans.received */
	__u16	bytes;
	__u16	room;		/* for the reply */
	__u32	events;		/* these two are the epoll_event of an offer */
	__u64	data;
};

struct flexsc_loans {
	/* Written by the thread. */
	__u32	min_batch;	/* fewer events than this get no loans */
	__u32	max_loans;	/* from one epoll_wait() */
	__u32	max_bytes;	/* of a loan, each way */
	__u32	busy;		/* it is using one, so the areas must stay as they are */
	__u32	calls;		/* that loans have served. The kernel ignores it. */
	__u32	reply_end;	/* of what @replies holds. The kernel resets it. */
	__u32	pad0[10];

	/* Written by the kernel. */
	__u64	lent;
	__u64	recalled;	/* before the end of their round */
	__u32	slept;		/* the wait that began this round had to */
	__u32	refusal;	/* why the thread gets no loans, or 0 */
	__u32	turn;		/* the thread writes it too */
	__s32	offered_epoll;
	__u32	pad1[8];
	/* By descriptor, modulo its size. The loan's own @fd says if it is the one. */
	__u16	index[FLEXSC_LOAN_INDEX];

	struct flexsc_loan	loans[FLEXSC_NR_LOANS];
	__u8	received[FLEXSC_LOAN_AREA];
	__u8	replies[FLEXSC_LOAN_AREA];
};

/* From the end of the mapping. */
#define FLEXSC_LOANS_SIZE	((sizeof(struct flexsc_loans) + 4095) & ~4095UL)

#endif /* _UAPI_LINUX_FLEXSC_LOANS_H */
