/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * A "loan" is a copy of a TCP socket's unread bytes, and room for a reply, in
 * shared memory. It lets a thread read and write the socket without trapping. The
 * kernel "settles" a loan by discarding from the socket the bytes that the thread
 * has read, and sending the bytes that it has written.
 *
 * A thread that registers with FLEXSC_REGISTER_LOANS finds a struct flexsc_loans at
 * the end of its mapping. Each epoll_wait() of that thread settles the loans of the
 * previous one, and lends it the sockets that it reports. The loans from one
 * epoll_wait() are a "round".
 *
 * The bytes stay in the socket until the loan is settled, and any call on the
 * socket, by any thread, settles the loan first. A loan that has been used is
 * settled within two ticks. No loan lasts longer than 100 ms, unless it has neither
 * bytes nor room. A real-time task that takes a whole core can delay both.
 *
 * Each struct flexsc_loans is a "bank". A thread that also names a core in
 * flexsc_params gets bank 1, just before bank 0, and uses one bank at a time.
 * Meanwhile a syscall thread on that core, the "lender", settles the other bank and
 * fills it with the next round. That round is an "offer", which the thread can take
 * in place of calling epoll_wait(). A round that epoll_wait() itself lends is
 * always in bank 0, and only such a round starts the lender.
 */
#ifndef _UAPI_LINUX_FLEXSC_LOANS_H
#define _UAPI_LINUX_FLEXSC_LOANS_H

#include <linux/types.h>

#define FLEXSC_NR_LOANS		1024
#define FLEXSC_LOAN_INDEX	4096
#define FLEXSC_LOAN_AREA	(256 << 10)
#define FLEXSC_MAX_LOAN		(32 << 10)

/*
 * flexsc_loan_state.flags. The kernel may clear any of them at any time.
 *
 * OPEN		the thread may use the loan
 * QUIET	the socket has nothing but the lent bytes: no more data, no EOF, no error
 * NONBLOCK	the file has O_NONBLOCK
 */
#define FLEXSC_LOAN_OPEN	(1U << 0)
#define FLEXSC_LOAN_QUIET	(1U << 1)
#define FLEXSC_LOAN_NONBLOCK	(1U << 2)

/*
 * flexsc_loans.refusal. The calls that a loan serves never enter the kernel, so a
 * thread gets no loans while something has to see those calls.
 *
 * SECCOMP	a filter does not allow those calls unconditionally
 * TRACED	audit, ptrace or syscall user dispatch is watching the thread
 */
#define FLEXSC_REFUSAL_SECCOMP	1
#define FLEXSC_REFUSAL_TRACED	2

/*
 * A seccomp allow-list is unlikely to include FlexSC's system calls. So a thread
 * can also make its requests with epoll_wait(), epoll_pwait() or epoll_pwait2(), by
 * passing one of these values as maxevents. Other kernels answer EINVAL. Lending
 * stops if a later filter may deny the epoll call with which the thread registered.
 *
 * REGISTER	`events` points to a struct flexsc_params with FLEXSC_REGISTER_LOANS
 *		and no other flag. EACCES means that a filter rules loans out.
 * UNREGISTER	Ends a registration that REGISTER made, and unmaps its memory.
 * WIPE		Applies MADV_WIPEONFORK to the page at `events`. A child of fork()
 *		has no registration, and can tell so from that page without a call.
 * BORROW	As FLEXSC_WAIT_BORROW, for the socket that is passed as `epfd`.
 * SEND		As FLEXSC_WAIT_SEND.
 * HELP		For a thread that has finished its round and finds no offer.
 *		Helps the lender to settle loans, and then waits briefly for an offer.
 */
#define FLEXSC_EPOLL_REGISTER	(-0x464c5800)
#define FLEXSC_EPOLL_UNREGISTER	(FLEXSC_EPOLL_REGISTER - 1)
#define FLEXSC_EPOLL_WIPE	(FLEXSC_EPOLL_REGISTER - 2)
#define FLEXSC_EPOLL_BORROW	(FLEXSC_EPOLL_REGISTER - 3)
#define FLEXSC_EPOLL_SEND	(FLEXSC_EPOLL_REGISTER - 4)
#define FLEXSC_EPOLL_HELP	(FLEXSC_EPOLL_REGISTER - 5)

/*
 * flexsc_loans.turn of bank 0, through which the thread and the lender exchange
 * banks. The thread takes an offer with a compare-and-exchange that flips HELD and
 * zeroes the count of offered loans. That also gives up the bank that it held.
 * Before the thread calls epoll_wait(), it stores 0 and goes back to bank 0.
 *
 * HELD		the number of the bank that the thread holds
 * MORE		the lender is looking for further events
 * OFFERED	the unit of the count, in the upper 16 bits, of the loans on offer
 *		at the start of the other bank. Each of them that is still OPEN
 *		stands for an event of @offered_epoll.
 */
#define FLEXSC_TURN_HELD	(1U << 0)
#define FLEXSC_TURN_MORE	(1U << 1)
#define FLEXSC_TURN_OFFERED	(1U << 16)

/*
 * The unit of flexsc_loan_state.reply_at, in bytes, so that the offset fits in 16
 * bits.
 */
#define FLEXSC_REPLY_UNIT	16

/*
 * The thread changes this state only by a compare-and-exchange of @word, and only
 * while the loan is OPEN. It copies reply data into flexsc_loans.replies before it
 * adds that data to @reply_bytes.
 */
union flexsc_loan_state {
	struct {
		__u16	flags;
		__u16	taken;		/* lent bytes that the thread has read */
		__u16	reply_at;	/* offset in flexsc_loans.replies, in units */
		__u16	reply_bytes;	/* length of the reply */
	};
	__u64	word;
};

struct flexsc_loan {
	union flexsc_loan_state	state;
	__s32	fd;
	__u32	at;		/* offset of the lent bytes in flexsc_loans.received */
	__u16	bytes;		/* number of bytes lent */
	__u16	room;		/* largest reply, in bytes */
	__u32	events;		/* with @data, the epoll_event of an offered loan */
	__u64	data;
};

struct flexsc_loans {
	/* Written by the thread. */
	__u32	min_batch;	/* a wait that reports fewer TCP sockets lends none */
	__u32	max_loans;	/* most loans in one round */
	__u32	max_bytes;	/* limit on a loan's bytes, and on its room */
	/*
	 * The thread sets bank 0's @busy while it is using a loan of either bank. A
	 * signal handler that runs meanwhile gets no new loans, which would
	 * overwrite @received and @replies.
	 */
	__u32	busy;
	__u32	calls;		/* for counting served calls; the kernel ignores it */
	__u32	reply_end;	/* end of the data in @replies; each round resets it */
	__u32	pad0[10];

	/* Written by the kernel. */
	__u64	lent;		/* loans made so far */
	__u64	recalled;	/* loans that were settled before their round ended */
	__u32	slept;		/* the epoll_wait() that began this round slept */
	__u32	refusal;	/* why the thread gets no loans, or 0 */
	__u32	turn;		/* FLEXSC_TURN_*; the thread writes it too */
	__s32	offered_epoll;	/* descriptor of the epoll that offers are for */
	__u32	pad1[8];
	/*
	 * Maps a descriptor, modulo FLEXSC_LOAN_INDEX, to an index in @loans. A slot
	 * can be stale or another descriptor's, so check the loan's @fd.
	 */
	__u16	index[FLEXSC_LOAN_INDEX];

	struct flexsc_loan	loans[FLEXSC_NR_LOANS];
	__u8	received[FLEXSC_LOAN_AREA];
	__u8	replies[FLEXSC_LOAN_AREA];
};

/* The space that a bank takes. Bank 0 starts this far before the end of the mapping. */
#define FLEXSC_LOANS_SIZE	((sizeof(struct flexsc_loans) + 4095) & ~4095UL)

#endif /* _UAPI_LINUX_FLEXSC_LOANS_H */
