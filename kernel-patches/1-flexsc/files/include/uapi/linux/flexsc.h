/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * FlexSC: exception-less system calls.
 *
 * flexsc_register() maps four things for the calling thread, the "owner": a
 * control block, a submission ring, a completion ring and the syscall pages.
 * The rings hold entry indices. Heads and tails count up without wrapping at
 * the ring's size, which is a power of two.
 */
#ifndef _UAPI_LINUX_FLEXSC_H
#define _UAPI_LINUX_FLEXSC_H

#include <linux/types.h>

/* Far above upstream's numbers, so that other kernels answer ENOSYS. */
#define FLEXSC_NR_REGISTER	1000
#define FLEXSC_NR_WAIT		1001

#define FLEXSC_ENTRIES_PER_PAGE	64
#define FLEXSC_MAX_PAGES	1024
#define FLEXSC_MAX_SPIN_US	10000
#define FLEXSC_MAX_ARGS		6
#define FLEXSC_MAX_CHAIN	16
#define FLEXSC_NR_BUFFERS	256

/* flexsc_entry.status */
#define FLEXSC_STATUS_FREE	0	/* set by the owner */
#define FLEXSC_STATUS_SUBMITTED	1	/* set by the owner */
#define FLEXSC_STATUS_BUSY	2	/* the kernel has its own copy */
#define FLEXSC_STATUS_DONE	3	/* result and outcome are valid */
#define FLEXSC_STATUS_CANCEL	4	/* busy, and being cancelled */

/*
 * flexsc_entry.flags
 *
 * KEEP_SIGNAL	report SIGPIPE and SIGXFSZ without raising them
 * LINK		run the next entry in the ring if this one succeeds in full
 * FORWARD	give the result to the later entries of the chain that take it
 * TAKE(n)	take the last forwarded result as argument n, counted from 0
 * DONT_WAIT	sendfile: do not wait for room in the socket
 * PICK_BUFFER	recvfrom: take a buffer from the control block when data comes
 */
#define FLEXSC_ENTRY_KEEP_SIGNAL	(1U << 0)
#define FLEXSC_ENTRY_LINK		(1U << 1)
#define FLEXSC_ENTRY_FORWARD		(1U << 2)
#define FLEXSC_ENTRY_DONT_WAIT		(1U << 3)
#define FLEXSC_ENTRY_PICK_BUFFER	(1U << 4)
#define FLEXSC_ENTRY_TAKE_SHIFT		5
#define FLEXSC_ENTRY_TAKE(n)		(((n) + 1U) << FLEXSC_ENTRY_TAKE_SHIFT)

/*
 * flexsc_entry.outcome. A call that was not executed has had no effect, and
 * its result says why:
 *
 * -ENOSYS	it cannot be posted; make it by trapping
 * -EAGAIN	it may wait, and there is no syscall thread to spare
 * -EINVAL	the entry, or another of its chain, is malformed
 * -EINTR	it was cancelled before it began
 * -ECANCELED	its chain ended before it
 * -ENOBUFS	it was to pick a buffer, and none was on offer
 */
#define FLEXSC_OUTCOME_NOT_EXECUTED	(1U << 0)
#define FLEXSC_OUTCOME_CANCELLED	(1U << 1)
/* Cancelled at a point where SA_RESTART would restart the trapping call. */
#define FLEXSC_OUTCOME_RESTARTABLE	(1U << 2)
#define FLEXSC_OUTCOME_SIGPIPE		(1U << 3)
#define FLEXSC_OUTCOME_SIGXFSZ		(1U << 4)
/* It picked the buffer that args[1] now points to, whatever its result. */
#define FLEXSC_OUTCOME_BUFFER		(1U << 5)

/* One call, in one cache line. */
struct flexsc_entry {
	__u32	nr;
	__u8	nargs;		/* later arguments are taken as zero */
	__u8	status;
	__u8	flags;
	__u8	outcome;
	__u64	args[FLEXSC_MAX_ARGS];
	__s64	result;		/* or a negative error number */
};

/* In the submission ring: cancel this entry's call, and those linked after it. */
#define FLEXSC_SQ_CANCEL	(1U << 31)
/* With it, for a carrier: only if the call is waiting, and making it again would do the same. */
#define FLEXSC_SQ_IF_IDLE	(1U << 30)

/* flexsc_control.flags: nobody reads the ring until flexsc_wait(). */
#define FLEXSC_NEED_WAKEUP	(1U << 0)

/* flexsc_control.features */
#define FLEXSC_FEATURE_CHAINS	(1U << 0)	/* and FLEXSC_ENTRY_DONT_WAIT */
#define FLEXSC_FEATURE_BUFFERS	(1U << 1)

/* At the start of the mapping. Each cache line has one writer. */
struct flexsc_control {
	__u32	sq_tail;	/* written by the owner */
	__u32	buffers_tail;	/* written by the owner */
	__u32	pad0[14];
	__u32	cq_head;	/* written by the owner */
	__u32	pad1[15];
	__u32	sq_head;	/* written by the kernel */
	__u32	cq_tail;	/* written by the kernel */
	__u32	pad2[14];
	__u32	flags;		/* written by the kernel */
	__u32	features;	/* written by the kernel, once */
	__u32	pad3[14];
	/* A ring of addresses, written by the owner. */
	__u64	buffers[FLEXSC_NR_BUFFERS];
};

/*
 * flexsc_params.flags
 *
 * NO_PARKING	run every call on a syscall thread, as published
 * CARRIER	The owner runs user-level threads. In place of waiting for the
 *		disk in a page fault, it gets SIGSYS with SI_KERNEL and si_addr,
 *		unless it blocks that. And a signal for the process that has
 *		chosen it waits while it is blocked, as during another's handler.
 * LOANS	epoll_wait() lends it sockets: see <linux/flexsc_loans.h>
 * GROW		Alone, for an owner: map a larger area to replace the present one.
 */
#define FLEXSC_REGISTER_NO_PARKING	(1U << 0)
#define FLEXSC_REGISTER_CARRIER		(1U << 1)
#define FLEXSC_REGISTER_LOANS		(1U << 2)
#define FLEXSC_REGISTER_GROW		(1U << 3)

struct flexsc_params {
	__u32	flags;
	__u32	pages;
	/* How long the first core polls for work before it sleeps. */
	__u32	spin_us;
	/* With no cores, calls run on the owner's core while it waits. */
	__u32	nr_cores;
	/* Points to nr_cores __u32 CPU numbers, the most preferred first. */
	__aligned_u64	cores;

	/* Filled in by the kernel. Offsets are from map_addr. */
	__aligned_u64	map_addr;
	__u32	map_size;
	__u32	sq_offset;
	__u32	sq_size;
	__u32	cq_offset;
	__u32	cq_size;
	__u32	entries_offset;

	__aligned_u64	reserved;	/* must be zero */
};

/* flexsc_wait() flag: wake the owner whose thread ID is the next argument. */
#define FLEXSC_WAIT_WAKE	(1U << 0)
/* Or: borrow the socket whose descriptor is the next argument, for reading only. */
#define FLEXSC_WAIT_BORROW	(1U << 1)
/* Or: return a descriptor that is readable while a wait would find something. */
#define FLEXSC_WAIT_DESCRIPTOR	(1U << 2)
/* Or: settle the loans that hold a reply. */
#define FLEXSC_WAIT_SEND	(1U << 3)
/* Or, for a carrier: return how it differs from the thread whose ID is the next argument. */
#define FLEXSC_WAIT_COMPARE	(1U << 4)
/* Or: keep the struct flexsc_notice that is the last argument up to date, until an exec. */
#define FLEXSC_WAIT_NOTICE	(1U << 5)

/*
 * What FLEXSC_WAIT_COMPARE returns. The last two hold against any carrier.
 *
 * IN_RIGHTS		credentials, filters, namespaces, directories or descriptors
 * IN_SCHEDULING	cgroup, affinity, policy, or the priority of its CPU time or I/O
 * REAL_TIME		it has a real-time priority, its own or an inherited one
 * IN_REGISTERS		it uses rseq, GS, I/O ports or syscall user dispatch
 */
#define FLEXSC_DIFFERS_IN_RIGHTS	(1U << 0)
#define FLEXSC_DIFFERS_IN_SCHEDULING	(1U << 1)
#define FLEXSC_DIFFERS_REAL_TIME	(1U << 2)
#define FLEXSC_DIFFERS_IN_REGISTERS	(1U << 3)

#define FLEXSC_NOTICE_THREADS	1024

/*
 * The kernel sets these bytes to 1 just before a seccomp filter is installed. A
 * filter for all threads then waits, for up to two seconds, until @carriers is 0.
 */
struct flexsc_notice {
	__u32	carriers;	/* written by the program */
	__u8	any_thread;
	__u8	all_threads;
	__u8	pad[2];
	__u8	threads[FLEXSC_NOTICE_THREADS];	/* by thread ID, modulo its size */
};

#endif /* _UAPI_LINUX_FLEXSC_H */
