// SPDX-License-Identifier: GPL-2.0
/*
 * Chains: each call runs after the one before it has succeeded.
 *
 * The next call is queued like any other, so a batch's chains run stage by
 * stage, and each stage's code is fetched once. The first call's entry stays
 * busy to the end, since it is the one that completes and that is cancelled.
 */
#include <linux/socket.h>
#include <linux/uaccess.h>
#include <linux/uio.h>
#include <asm/unistd.h>

#include "chain.h"
#include "complete.h"
#include "intake.h"
#include "stats.h"

/* The call has read it already, so a fault means that it has been taken away. */
static size_t flexsc_vector_bytes(const struct iovec __user *iov, size_t count)
{
	size_t total = 0, bytes;

	for (size_t i = 0; i < min_t(size_t, count, UIO_MAXIOV); i++) {
		if (get_user(bytes, &iov[i].iov_len))
			return SIZE_MAX;
		total += bytes;
	}
	return total;
}

/* Returns 0 for a call that moves no data. */
static size_t flexsc_bytes_asked(const struct flexsc_call *call)
{
	struct user_msghdr header __uninitialized;

	switch (call->nr) {
	case __NR_read:
	case __NR_write:
	case __NR_pread64:
	case __NR_pwrite64:
	case __NR_recvfrom:
	case __NR_sendto:
	case __NR_tee:
		return call->args[2];
	case __NR_sendfile:
		return call->args[3];
	case __NR_splice:
	case __NR_copy_file_range:
		return call->args[4];
	case __NR_readv:
	case __NR_writev:
	case __NR_preadv:
	case __NR_pwritev:
	case __NR_preadv2:
	case __NR_pwritev2:
	case __NR_vmsplice:
		return flexsc_vector_bytes(flexsc_pointer(call, 1), call->args[2]);
	case __NR_recvmsg:
	case __NR_sendmsg:
		if (copy_from_user(&header, flexsc_pointer(call, 1), sizeof(header)))
			return SIZE_MAX;
		return flexsc_vector_bytes(header.msg_iov, header.msg_iovlen);
	case __NR_recvmmsg:
	case __NR_sendmmsg:
		return (unsigned int)call->args[2];
	}
	return 0;
}

/* A call that forwards its count may be short, since the next is told. */
bool flexsc_moved_too_little(const struct flexsc_call *call)
{
	if ((call->flags & FLEXSC_ENTRY_FORWARD) && call->result)
		return false;
	return call->result < flexsc_bytes_asked(call);
}

static void flexsc_forward(const struct flexsc_call *from)
{
	for (struct flexsc_call *call = from->then; call; call = call->then) {
		int taken = flexsc_taken_arg(call);

		if (taken >= 0) {
			call->args[array_index_nospec(taken, FLEXSC_MAX_ARGS)] = from->result;
			flexsc_classify(from->ctx, call);
		}
		if (call->flags & FLEXSC_ENTRY_FORWARD)
			break;
	}
}

static void flexsc_skip(struct flexsc_call *call, int error)
{
	if (error == -ECANCELED)
		flexsc_count(skipped, 1);
	else
		flexsc_count(not_executed, 1);
	call->result = error;
	call->outcome = FLEXSC_OUTCOME_NOT_EXECUTED;
}

/* Returns whether @call->then is left to run. If not, that has its result. */
static bool flexsc_pass_on(const struct flexsc_call *call)
{
	struct flexsc_call *next = call->then;

	/* Some or all of its data went out with @call's. */
	if (next->file || next->route == FLEXSC_ROUTE_FUSED)
		return next->file;

	if (IS_ERR_VALUE(call->result) || call->is_short) {
		flexsc_skip(next, -ECANCELED);
		return false;
	}
	if (call->flags & FLEXSC_ENTRY_FORWARD)
		flexsc_forward(call);
	if (!next->policy)
		flexsc_skip(next, -ENOSYS);
	return next->policy;
}

/*
 * @call has its result. Returns the call to queue, or NULL if the chain is over
 * and only the first is left to report.
 *
 * Cancelling walks the chain too. That is under ctx->lock, and in local mode
 * only the owner does it, so there the owner needs no lock for this.
 */
struct flexsc_call *flexsc_chain_advance(struct flexsc_call *call)
{
	struct flexsc_call *first = call->first;
	struct flexsc_ctx *ctx = call->ctx;

	lockdep_assert(lockdep_is_held(&ctx->lock) ||
		       (!ctx->remote && current == ctx->owner));
	for (;;) {
		struct flexsc_call *next = call->then;
		bool runs = next && flexsc_pass_on(call);

		first->then = next;
		if (call != first) {
			call->first = NULL;
			call->then = NULL;
			flexsc_report(ctx, call);
		}
		if (!next)
			first->first = NULL;
		if (runs || !next)
			return next;
		call = next;
	}
}
