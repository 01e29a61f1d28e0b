/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The operation table, with a row for each system call that can be posted.
 *
 * A row lists the files and flags that the call's fast path serves. In any other
 * case a syscall thread runs Linux's own handler, which costs only speed.
 */
#ifndef _KERNEL_FLEXSC_OPDEF_H
#define _KERNEL_FLEXSC_OPDEF_H

#include <linux/bits.h>
#include <linux/fs.h>

#include "call.h"

/* flexsc_op.policy */
#define FLEXSC_ALLOWED	BIT(0)
#define FLEXSC_WAITS	BIT(1)	/* may sleep until another call runs */
#define FLEXSC_PARKS	BIT(2)	/* may wait without a thread */
#define FLEXSC_TRIED	BIT(3)	/* has a fast path */
#define FLEXSC_BY_ARGS	BIT(4)	/* policy.c refuses some arguments */

/* flexsc_op.files. A socket with a ULP or in a sockmap counts as FLEXSC_FILE_OTHER. */
#define FLEXSC_FILE_TCP		BIT(0)
#define FLEXSC_FILE_UDP		BIT(1)
#define FLEXSC_FILE_UNIX	BIT(2)	/* a stream socket */
#define FLEXSC_FILE_CACHED	BIT(3)	/* a regular file that is read from the page cache */
#define FLEXSC_FILE_INODE	BIT(4)	/* any other file on a file system that cached.c lists */
#define FLEXSC_FILE_PIPE	BIT(5)
#define FLEXSC_FILE_EPOLL	BIT(6)
#define FLEXSC_FILE_EVENTFD	BIT(7)
#define FLEXSC_FILE_OTHER	BIT(8)

#define FLEXSC_FILE_STREAM	(FLEXSC_FILE_TCP | FLEXSC_FILE_UNIX)
#define FLEXSC_FILE_SOCKET	(FLEXSC_FILE_STREAM | FLEXSC_FILE_UDP)
#define FLEXSC_FILE_STAT	(FLEXSC_FILE_SOCKET | FLEXSC_FILE_CACHED | FLEXSC_FILE_INODE | \
				 FLEXSC_FILE_PIPE)

/* The file flags that make no difference to any fast path that moves data. */
#define FLEXSC_O_PLAIN		(O_ACCMODE | O_NONBLOCK | O_LARGEFILE | O_NOATIME | O_NOFOLLOW | \
				 O_CLOEXEC | O_SYNC | O_TMPFILE)

/**
 * struct flexsc_op - how one system call is run when it is posted
 * @policy: FLEXSC_ALLOWED and the bits that follow it.
 * @entry_flags: Which of FLEXSC_ENTRY_DONT_WAIT and _PICK_BUFFER the call accepts.
 * @flags_arg: The argument that holds the call's flags, or 0 if there is none.
 * @file_io: The call reads or writes the file of its first argument, and no other.
 * @opens: The call opens a path, and its flags are those of open().
 * @unrepeatable: The call has an effect before it touches user memory, so a try
 *		  must wait for a page fault and not give up.
 * @never_restarts: SA_RESTART does not apply once the call is under way.
 * @files: The types of file that the fast path serves, or 0 if it takes none.
 * @file_flags: The flags that such a file may have.
 * @flags: The bits that argument @flags_arg may have.
 * @descriptor: Returns the descriptor, if it is not the first argument.
 * @eligible: Checks whatever else the fast path needs, before the first try.
 * @try: Runs the call on call->file, and never waits for another call. If this
 *	 is NULL, the fast path is Linux's handler, on the owner's own thread.
 * @finish: Completes, by blocking, a call that @try began. If this is NULL, the
 *	    call has had no effect yet, and Linux's handler starts it again.
 * @cleanup: Releases what a successful @eligible took.
 * @length: Returns how much the call was asked to move. Moving less ends its chain.
 */
struct flexsc_op {
	u8	policy;
	u8	entry_flags;
	u8	flags_arg;
	u8	file_io : 1;
	u8	opens : 1;
	u8	unrepeatable : 1;
	u8	never_restarts : 1;
	u16	files;
	u32	file_flags;
	u32	flags;

	int			(*descriptor)(const struct flexsc_call *call);
	bool			(*eligible)(struct flexsc_call *call, struct file *file);
	enum flexsc_step	(*try)(struct flexsc_call *call, bool may_pause);
	long			(*finish)(struct flexsc_call *call);
	void			(*cleanup)(struct flexsc_call *call);
	size_t			(*length)(const struct flexsc_call *call);
} ____cacheline_aligned;

#define FLEXSC_NR_OPS	512

extern const struct flexsc_op flexsc_ops[FLEXSC_NR_OPS];

u16 flexsc_file_type(struct file *file);
bool flexsc_fd_is(int fd, u16 types);
bool flexsc_refused_by_args(u32 nr, const u64 *args);

/* Returns the call's row, which is meaningful only if flexsc_policy() allowed the call. */
static inline const struct flexsc_op *flexsc_op(const struct flexsc_call *call)
{
	u32 nr = call->nr;

	/* The mask also bounds a speculative load. */
	OPTIMIZER_HIDE_VAR(nr);
	return &flexsc_ops[nr & (FLEXSC_NR_OPS - 1)];
}

/* Returns the call's policy, or 0 if the call has no row or its arguments are refused. */
static inline u8 flexsc_policy(const struct flexsc_call *call)
{
	u8 policy = likely(call->nr < FLEXSC_NR_OPS) ? flexsc_op(call)->policy : 0;

	if (unlikely(policy & FLEXSC_BY_ARGS) && flexsc_refused_by_args(call->nr, call->args))
		return 0;
	return policy;
}

static inline u32 flexsc_flags(const struct flexsc_call *call)
{
	u8 arg = flexsc_op(call)->flags_arg;

	return arg ? call->args[arg] : 0;
}

/* Whether the call's row lists @file, which is of type call->file_type. */
static inline bool flexsc_lists_file(const struct flexsc_call *call, const struct file *file)
{
	const struct flexsc_op *op = flexsc_op(call);

	return (call->file_type & op->files) && !(READ_ONCE(file->f_flags) & ~op->file_flags);
}

#endif
