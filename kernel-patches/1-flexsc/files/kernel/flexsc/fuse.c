// SPDX-License-Identifier: GPL-2.0
/*
 * Doing the work of a chain's next call along with a send, on the socket that
 * has been looked up and checked for the send.
 *
 * The last of a reply is held back for a shutdown() that is linked to it. The
 * FIN then rides on the data, which saves a packet each way.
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
 * Whether the call after @last would start on the socket of @call, which is running.
 * If @call has waited, its descriptor and its socket's protocol may have changed since.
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

/* Some or all of its work has been done. */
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
 * Whether a send with @flags, of all that @last has left, should have MSG_MORE.
 * A peer that has closed answers data with a reset, which the shutdown should meet.
 */
bool __flexsc_holds_for_fin(const struct flexsc_call *call, const struct flexsc_call *last,
			    unsigned int flags)
{
	return (flags & MSG_DONTWAIT) && (int)last->then->args[1] == SHUT_WR &&
	       READ_ONCE(flexsc_socket_of(call->file)->sk->sk_state) == TCP_ESTABLISHED &&
	       flexsc_may_fuse(call, last);
}

/* Follows such a send. Nothing stays held back, whether or not it was @whole. */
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
	/* The program may have asked for it itself. */
	if (flexsc_flags(last) & MSG_MORE)
		return;
	lock_sock(sock->sk);
	tcp_push_pending_frames(sock->sk);
	release_sock(sock->sk);
}
