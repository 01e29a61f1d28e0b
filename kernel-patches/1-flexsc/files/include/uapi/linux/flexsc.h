/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * FlexSC: exception-less system calls.
 *
 * flexsc_register() maps four things for the calling thread, the "owner": a control
 * block, a submission ring, a completion ring and the syscall pages, which are an array
 * of entries. The owner "posts" a call, in place of trapping, by filling an entry and
 * putting its index in the submission ring. The index comes back in the completion ring
 * when the call is done.
 *
 * Heads and tails are free-running counters. A ring's size is a power of two, so a
 * counter is masked with the size minus one to find its slot.
 */
#ifndef _UAPI_LINUX_FLEXSC_H
#define _UAPI_LINUX_FLEXSC_H

#include <linux/types.h>

/* System call numbers. They are far above upstream's, so other kernels answer ENOSYS. */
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
#define FLEXSC_STATUS_BUSY	2	/* the kernel has copied the entry */
#define FLEXSC_STATUS_DONE	3	/* result and outcome are valid */
#define FLEXSC_STATUS_CANCEL	4	/* busy, and being cancelled */

/*
 * flexsc_entry.flags. Entries that are joined by LINK form a "chain".
 *
 * KEEP_SIGNAL	report SIGPIPE and SIGXFSZ in the outcome, and do not raise them
 * LINK		run the next entry in the ring if this one succeeds in full
 * FORWARD	pass this call's result to the later entries that have TAKE(n)
 * TAKE(n)	use the last forwarded result as argument n, counted from 0
 * DONT_WAIT	sendfile: do not wait for room in the socket
 * PICK_BUFFER	recvfrom: take a buffer from flexsc_control.buffers when data comes
 */
#define FLEXSC_ENTRY_KEEP_SIGNAL	(1U << 0)
#define FLEXSC_ENTRY_LINK		(1U << 1)
#define FLEXSC_ENTRY_FORWARD		(1U << 2)
#define FLEXSC_ENTRY_DONT_WAIT		(1U << 3)
#define FLEXSC_ENTRY_PICK_BUFFER	(1U << 4)
#define FLEXSC_ENTRY_TAKE_SHIFT		5
#define FLEXSC_ENTRY_TAKE(n)		(((n) + 1U) << FLEXSC_ENTRY_TAKE_SHIFT)

/*
 * flexsc_entry.outcome. A call with NOT_EXECUTED has had no effect, and its result says
 * why:
 *
 * -ENOSYS	the call cannot be posted; make it by trapping
 * -EAGAIN	the call may block, and there is no syscall thread to spare
 * -EINVAL	the entry, or another of its chain, is malformed
 * -EINTR	the call was cancelled before it began
 * -ECANCELED	an earlier call ended the chain
 * -ENOBUFS	the call has PICK_BUFFER, and the ring of buffers was empty
 */
#define FLEXSC_OUTCOME_NOT_EXECUTED	(1U << 0)
#define FLEXSC_OUTCOME_CANCELLED	(1U << 1)
/* The call was cancelled at a point where SA_RESTART would restart a trapping call. */
#define FLEXSC_OUTCOME_RESTARTABLE	(1U << 2)
#define FLEXSC_OUTCOME_SIGPIPE		(1U << 3)
#define FLEXSC_OUTCOME_SIGXFSZ		(1U << 4)
/* The call took a buffer, even if it then failed. args[1] now points to that buffer. */
#define FLEXSC_OUTCOME_BUFFER		(1U << 5)

/* One call, in one cache line. */
struct flexsc_entry {
	__u32	nr;
	__u8	nargs;		/* later arguments are taken as zero */
	__u8	status;
	__u8	flags;
	__u8	outcome;
	__u64	args[FLEXSC_MAX_ARGS];
	__s64	result;		/* the return value, or a negative error number */
};

/*
 * ORed with an index in the submission ring, this cancels that entry's call and the
 * calls after it in its chain.
 */
#define FLEXSC_SQ_CANCEL	(1U << 31)
/*
 * A carrier (see FLEXSC_REGISTER_CARRIER) may add this to FLEXSC_SQ_CANCEL. The call is
 * then cancelled only if it is waiting and has had no effect, so that making it again
 * would do the same.
 */
#define FLEXSC_SQ_IF_IDLE	(1U << 30)

/*
 * flexsc_control.flags. While this is set, the kernel is not reading the submission
 * ring, and the owner has to call flexsc_wait() to start its calls.
 */
#define FLEXSC_NEED_WAKEUP	(1U << 0)

/* flexsc_control.features */
#define FLEXSC_FEATURE_CHAINS	(1U << 0)	/* LINK, FORWARD, TAKE(n) and DONT_WAIT */
#define FLEXSC_FEATURE_BUFFERS	(1U << 1)	/* PICK_BUFFER */

/* The control block, at the start of the mapping. Each cache line has one writer. */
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
	/* A ring of buffer addresses for PICK_BUFFER, written by the owner. */
	__u64	buffers[FLEXSC_NR_BUFFERS];
};

/*
 * flexsc_params.flags
 *
 * NO_PARKING	Run every call on a syscall thread, as in the published design.
 * CARRIER	The owner is a "carrier": it runs user-level threads. Where a page
 *		fault would wait for the disk, the owner gets SIGSYS with SI_KERNEL
 *		and si_addr instead, unless it blocks SIGSYS. When the owner blocks
 *		a process-wide signal that is pending for it, the signal is not
 *		moved to another thread.
 * LOANS	epoll_wait() lends sockets to the owner: see <linux/flexsc_loans.h>.
 * GROW		Map a larger area for a thread that is registered already, to be
 *		used in place of its present one. No other flag may be set.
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
	/* If this is 0, calls run on the owner's core during flexsc_wait(). */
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

/*
 * Flags for flexsc_wait(flags, arg, deadline). Each replaces the wait with another
 * request, so at most one may be set.
 *
 * WAKE		End the current or next wait of the owner whose thread ID is @arg.
 * BORROW	Borrow the socket whose descriptor is @arg, for reading only.
 * DESCRIPTOR	Return a descriptor that is readable while there is a completion,
 *		or a call that cannot go on until the owner calls flexsc_wait().
 * SEND		Settle the loans that hold a reply, which sends those replies.
 * COMPARE	Return how the calling carrier differs from the thread whose ID
 *		is @arg.
 * NOTICE	@deadline points to a struct flexsc_notice. Keep that up to date
 *		for the caller and its future children, until an exec.
 */
#define FLEXSC_WAIT_WAKE	(1U << 0)
#define FLEXSC_WAIT_BORROW	(1U << 1)
#define FLEXSC_WAIT_DESCRIPTOR	(1U << 2)
#define FLEXSC_WAIT_SEND	(1U << 3)
#define FLEXSC_WAIT_COMPARE	(1U << 4)
#define FLEXSC_WAIT_NOTICE	(1U << 5)

/*
 * The bits that FLEXSC_WAIT_COMPARE returns. The last two describe the thread alone,
 * and mean that no carrier can run it.
 *
 * IN_RIGHTS		credentials, filters, namespaces, directories or descriptors
 * IN_SCHEDULING	cgroup, affinity, policy, or CPU or I/O priority
 * REAL_TIME		the thread has a real-time priority, its own or inherited
 * IN_REGISTERS		the thread uses rseq, GS, I/O ports or syscall user dispatch
 */
#define FLEXSC_DIFFERS_IN_RIGHTS	(1U << 0)
#define FLEXSC_DIFFERS_IN_SCHEDULING	(1U << 1)
#define FLEXSC_DIFFERS_REAL_TIME	(1U << 2)
#define FLEXSC_DIFFERS_IN_REGISTERS	(1U << 3)

#define FLEXSC_NOTICE_THREADS	1024

/*
 * Tells a library of new seccomp filters, without a system call. Just before a thread
 * installs a filter, the kernel sets @any_thread and that thread's byte of @threads to
 * 1. If the filter is for all threads, the kernel also sets @all_threads, and then
 * waits for up to two seconds until @carriers is 0.
 */
struct flexsc_notice {
	__u32	carriers;	/* set by the program, while it has carriers */
	__u8	any_thread;
	__u8	all_threads;
	__u8	pad[2];
	__u8	threads[FLEXSC_NOTICE_THREADS];	/* indexed by thread ID, modulo the size */
};

#endif /* _UAPI_LINUX_FLEXSC_H */
