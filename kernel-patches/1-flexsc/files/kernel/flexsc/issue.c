// SPDX-License-Identifier: GPL-2.0
/*
 * Issuing a call to its fast path, as its row of the operation table says.
 *
 * The result has to be that of the trapping call, so whatever a row does not
 * list goes to a syscall thread. A call that parks looks its descriptor up once,
 * because the number may be closed and reused while the call waits.
 */
#include <linux/file.h>

#include "fault.h"
#include "guard.h"
#include "issue.h"
#include "park.h"

/* Ends the call's use of its file. If any data was sent, its count replaces a later error. */
static void flexsc_end_fast_path(const struct flexsc_op *op, struct flexsc_call *call)
{
	if (call->sent) {
		call->result = call->sent;
		call->outcome = 0;
	}
	if (op->cleanup)
		op->cleanup(call);
	call->file = NULL;
}

/* Drops the files of a call that holds references to them and will not be tried again. */
void flexsc_release_files(struct flexsc_call *call)
{
	struct file *file = call->file;

	flexsc_disarm(call);
	flexsc_end_fast_path(flexsc_op(call), call);
	fput(file);
}

static __always_inline int flexsc_descriptor(const struct flexsc_op *op,
					     const struct flexsc_call *call)
{
	return op->descriptor ? op->descriptor(call) : call->args[0];
}

/*
 * Returns true if the fast path can serve the call on @file. A bad descriptor is
 * left to Linux's handler, which may report an error in another argument first.
 */
static __always_inline bool flexsc_serves(const struct flexsc_op *op,
					  struct flexsc_call *call, struct file *file)
{
	if (!file)
		return false;
	call->file_type = flexsc_file_type(file);
	return flexsc_lists_file(call, file) && (!op->eligible || op->eligible(call, file));
}

/*
 * Looks up the call's file and tries the call on it. The call takes its own
 * reference to the file only if it will be tried again.
 */
static __always_inline enum flexsc_step flexsc_first_try(const struct flexsc_op *op,
							 struct flexsc_call *call, bool may_pause)
{
	CLASS(fd, f)(flexsc_descriptor(op, call));
	enum flexsc_step step;

	if (!flexsc_serves(op, call, fd_file(f)))
		return FLEXSC_STEP_THREAD;

	call->file = fd_file(f);
	call->sent = 0;
	call->has_waited = false;
	call->spurious_wakeups = 0;
	step = op->try(call, may_pause);
	if (step == FLEXSC_STEP_COMPLETE || step == FLEXSC_STEP_THREAD)
		flexsc_end_fast_path(op, call);
	else
		get_file(fd_file(f));
	return step;
}

static enum flexsc_step flexsc_try_again(const struct flexsc_op *op,
					 struct flexsc_call *call, bool may_pause)
{
	enum flexsc_step step;

	flexsc_disarm(call);
	step = op->try(call, may_pause);
	if (step == FLEXSC_STEP_COMPLETE || (step == FLEXSC_STEP_THREAD && !op->finish))
		flexsc_release_files(call);
	return step;
}

static bool flexsc_serves_descriptor(const struct flexsc_op *op, struct flexsc_call *call)
{
	CLASS(fd_raw, f)(flexsc_descriptor(op, call));

	return flexsc_serves(op, call, fd_file(f));
}

/*
 * Runs Linux's handler on this thread. Another thread can swap the descriptor
 * after the check. That can only make the owner wait, as it would by trapping.
 */
static enum flexsc_step flexsc_try_handler(const struct flexsc_op *op, struct flexsc_call *call)
{
	struct pt_regs regs __uninitialized;

	if (op->files ? !flexsc_serves_descriptor(op, call) :
			op->eligible && !op->eligible(call, NULL))
		return FLEXSC_STEP_THREAD;

	if (!op->unrepeatable)
		flexsc_begin_try();
	call->result = flexsc_call_handler(&regs, call, call->nr);
	if (!flexsc_end_try() && call->result == -EFAULT)
		return FLEXSC_STEP_THREAD;

	if (unlikely(call->result == -EAGAIN || call->result == -ERESTARTSYS))
		return FLEXSC_STEP_THREAD;
	return FLEXSC_STEP_COMPLETE;
}

/*
 * Tries a call whose policy has FLEXSC_TRIED, and sets its next route if it does
 * not complete. With @may_pause, the try may wait briefly, as for the disk.
 */
enum flexsc_step flexsc_issue(struct flexsc_call *call, bool may_pause)
{
	const struct flexsc_op *op = flexsc_op(call);
	enum flexsc_step step;

	if (call->file)
		step = flexsc_try_again(op, call, may_pause);
	else if (unlikely(flexsc_flags(call) & ~op->flags))
		step = FLEXSC_STEP_THREAD;
	else if (op->try)
		step = flexsc_first_try(op, call, may_pause);
	else
		step = flexsc_try_handler(op, call);

	if (unlikely(call->outcome & FLEXSC_OUTCOME_SIGPIPE))
		flexsc_raise_signals(call);
	if (step == FLEXSC_STEP_THREAD)
		call->route = FLEXSC_ROUTE_THREAD;
	else if (step != FLEXSC_STEP_COMPLETE)
		call->route = step == FLEXSC_STEP_PAUSE ? FLEXSC_ROUTE_PAUSE : FLEXSC_ROUTE_TRY;
	return step;
}

/*
 * Returns true if a call of class WAITS can, with these arguments, wait only for
 * the disk and never for another call.
 */
bool flexsc_waits_only_for_disk(const struct flexsc_call *call)
{
	const struct flexsc_op *op = flexsc_op(call);

	if (op->opens)
		return flexsc_flags(call) & O_NONBLOCK;
	return op->file_io && !call->file && flexsc_fd_is(call->args[0], FLEXSC_FILE_CACHED);
}
