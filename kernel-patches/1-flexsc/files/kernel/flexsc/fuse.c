// SPDX-License-Identifier: GPL-2.0
/*
 * "Fusing": a send also does the work of the next call in its chain, on the socket that
 * has already been looked up and checked for the send.
 *
 * If a shutdown() is linked to a send, the send holds back its last segment. The FIN
 * then goes out with that data, which saves a packet each way.
 */
#include <linux/fdtable.h>
#include <linux/seccomp.h>
#include <net/tcp.h>

#include "complete.h"
#include "fuse.h"
#include "guard.h"
#include "ops.h"

static bool flexsc_names_file(unsigned int fd, const struct file *file)
{
	guard(rcu)();
	return files_lookup_fd_raw(current->files, fd) == file;
}

/*
 * Returns true if the call after @last in the chain may start now, on the socket of the
 * running @call. @last is @call itself, or a sendfile() that is fused with it. The
 * descriptor and the socket's protocol are checked afresh, because they may have
 * changed while @call waited.
 */
bool flexsc_may_fuse(const struct flexsc_call *call, const struct flexsc_call *last)
{
	struct flexsc_call *next = last->then;

	if ((last->flags & FLEXSC_ENTRY_FORWARD) || flexsc_cancelled(next) || flexsc_audited() ||
	    !flexsc_names_file(next->args[0], call->file))
		return false;
	next->file_type = flexsc_file_type(call->file);
	if (next->file_type != FLEXSC_FILE_TCP || !flexsc_lists_file(next, call->file))
		return false;
	return !test_syscall_work(SECCOMP) ||
	       (flexsc_seccomp_verdict(next) & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ALLOW;
}

/* Traces and counts @call as started, when an earlier call does some or all of its work. */
void flexsc_begin_fused(struct flexsc_call *call)
{
	trace_flexsc_start(call);
	flexsc_count(fused, 1);
}

void flexsc_finish_fused(struct flexsc_call *call, long result, bool is_short)
{
	call->result = result;
	call->is_short = is_short;
	call->route = FLEXSC_ROUTE_FUSED;
	flexsc_count_executed(call->ctx, 1);
}

/*
 * Returns true if a send with @flags, of all the data that @last has left, should add
 * MSG_MORE to wait for the FIN of the shutdown() after @last. The connection must be
 * established: a peer that has closed answers data with a reset, and the shutdown()
 * should see that reset.
 */
bool __flexsc_holds_for_fin(const struct flexsc_call *call, const struct flexsc_call *last,
			    unsigned int flags)
{
	return (flags & MSG_DONTWAIT) && (int)last->then->args[1] == SHUT_WR &&
	       READ_ONCE(flexsc_socket_of(call->file)->sk->sk_state) == TCP_ESTABLISHED &&
	       flexsc_may_fuse(call, last);
}

/*
 * Follows a send that flexsc_holds_for_fin() held back. If the send was @whole, runs
 * the shutdown() after @last. If it was not, or the shutdown() fails, pushes out the
 * data that was held back.
 */
void flexsc_send_fin(const struct flexsc_call *call, const struct flexsc_call *last, bool whole)
{
	struct socket *sock = flexsc_socket_of(call->file);
	struct flexsc_call *next = last->then;

	if (whole) {
		flexsc_begin_fused(next);
		flexsc_finish_fused(next, __sys_shutdown_sock(sock, SHUT_WR), false);
		if (!next->result)
			return;
	}
	/* Leave the data held back if the program itself passed MSG_MORE. */
	if (flexsc_flags(last) & MSG_MORE)
		return;
	lock_sock(sock->sk);
	tcp_push_pending_frames(sock->sk);
	release_sock(sock->sk);
}
