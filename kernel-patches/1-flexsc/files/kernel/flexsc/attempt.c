// SPDX-License-Identifier: GPL-2.0
/*
 * Calls that can park: try without waiting, and wait on the file if need be.
 *
 * The result has to be that of the blocking call, so whatever cannot be done
 * faithfully this way goes to a syscall thread. The descriptor is looked up
 * once, because its number may be closed and reused while the call is parked.
 */
#include <linux/file.h>
#include <asm/unistd.h>

#include "attempt.h"
#include "cached.h"
#include "guard.h"
#include "park.h"
#include "poll.h"
#include "sendfile.h"
#include "socket.h"

static bool flexsc_begin(struct flexsc_call *call, struct file *file)
{
	if (call->nr == __NR_sendfile)
		return flexsc_sendfile_start(call, file);
	return flexsc_is_poll(call) ? flexsc_poll_can_park(call, file) :
				      flexsc_socket_can_park(call, file);
}

static enum flexsc_step flexsc_step(struct flexsc_call *call, bool may_pause)
{
	if (call->nr == __NR_sendfile)
		return flexsc_sendfile_step(call, may_pause);
	return flexsc_is_poll(call) ? flexsc_poll_step(call) :
				      flexsc_socket_step(call, may_pause);
}

/* All but the file. Data that went out wins over any later error. */
static void flexsc_wind_up(struct flexsc_call *call)
{
	if (call->sent) {
		call->result = call->sent;
		call->outcome = 0;
	}
	if (call->nr == __NR_sendfile)
		fput(call->source);
	call->file = NULL;
}

void flexsc_let_go(struct flexsc_call *call)
{
	struct file *file = call->file;

	flexsc_disarm(call);
	flexsc_wind_up(call);
	fput(file);
}

/* The file gets a reference of its own only if the call has to go on. */
static enum flexsc_step flexsc_first_attempt(struct flexsc_call *call, bool may_pause)
{
	CLASS(fd, f)(call->nr == __NR_poll ? flexsc_polled_fd(call) : call->args[0]);
	struct file *file = fd_file(f);
	enum flexsc_step step;

	/* Some calls check other arguments before the descriptor. */
	if (!file || flexsc_audited())
		return FLEXSC_STEP_THREAD;
	if (!flexsc_begin(call, file))
		return call->nr == __NR_read || call->nr == __NR_readv ?
		       flexsc_read_cached(call, file) : FLEXSC_STEP_THREAD;

	call->file = file;
	call->sent = 0;
	call->false_alarms = 0;
	step = flexsc_step(call, may_pause);
	if (step == FLEXSC_STEP_COMPLETE || step == FLEXSC_STEP_THREAD)
		flexsc_wind_up(call);
	else
		get_file(file);
	return step;
}

enum flexsc_step flexsc_attempt(struct flexsc_call *call, bool may_pause)
{
	enum flexsc_step step;

	if (!call->file) {
		step = flexsc_first_attempt(call, may_pause);
	} else {
		flexsc_disarm(call);
		step = flexsc_step(call, may_pause);
		/* A poll has nothing to keep, and begins again on its thread. */
		if (step == FLEXSC_STEP_COMPLETE ||
		    (step == FLEXSC_STEP_THREAD && flexsc_is_poll(call)))
			flexsc_let_go(call);
	}

	if (unlikely(call->outcome & FLEXSC_OUTCOME_SIGPIPE))
		flexsc_raise_signals(call);
	if (step == FLEXSC_STEP_THREAD)
		call->route = FLEXSC_ROUTE_THREAD;
	else if (step != FLEXSC_STEP_COMPLETE)
		call->route = step == FLEXSC_STEP_PAUSE ? FLEXSC_ROUTE_PAUSE : FLEXSC_ROUTE_TRY;
	return step;
}

/* Finishes, on a worker, a call that has its file and that parking could not. */
long flexsc_finish_blocking(struct flexsc_call *call)
{
	return call->nr == __NR_sendfile ? flexsc_sendfile_blocking(call) :
					   flexsc_socket_call(call, false);
}
