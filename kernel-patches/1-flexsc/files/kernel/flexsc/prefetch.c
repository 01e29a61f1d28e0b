// SPDX-License-Identifier: GPL-2.0
/*
 * Fetching the files and sockets of the next calls ahead of time.
 *
 * From a descriptor to its sock there are three loads, each of which waits for
 * the last and is likely to miss. A batch knows its next calls, so it makes each
 * of those loads for several at once, and their misses overlap.
 */
#include <linux/fdtable.h>
#include <net/sock.h>

#include "prefetch.h"

/* About as many misses as a core can have outstanding. */
#define FLEXSC_PREFETCH	8

/* prefetch() would use prefetchnta, which keeps the line out of L2. */
static __always_inline void flexsc_fetch(const void *address)
{
	asm volatile("prefetcht0 %a0" : : "p" (address));
}

/*
 * Returns the socket of @file, or NULL. No reference is held, so @file may have
 * been freed and reused. Reading it under RCU is still safe: files are
 * SLAB_TYPESAFE_BY_RCU, and an inode and its socket are freed only after a grace
 * period.
 */
static struct socket *flexsc_socket_hint(const struct file *file)
{
	struct socket *sock = READ_ONCE(file->private_data);

	return sock && sock == SOCKET_I(READ_ONCE(file->f_inode)) ? sock : NULL;
}

/*
 * Prefetches the sockets of @call and the next few calls of its group. Returns
 * the first call that it did not cover, or NULL.
 */
struct flexsc_call *flexsc_prefetch(struct flexsc_call *call)
{
	void *found[FLEXSC_PREFETCH] __uninitialized;
	unsigned int count = 0;

	guard(rcu)();
	for (int i = 0; call && i < FLEXSC_PREFETCH; i++, call = call->next) {
		found[count] = call->file ?: files_lookup_fd_raw(current->files, call->args[0]);
		count += !!found[count];
	}
	for (unsigned int i = 0; i < count; i++)
		found[i] = flexsc_socket_hint(found[i]);
	for (unsigned int i = 0; i < count; i++) {
		const struct socket *sock = found[i];
		const struct sock *sk = sock ? READ_ONCE(sock->sk) : NULL;

		if (sk) {
			flexsc_fetch(sk);
			flexsc_fetch(&sk->sk_receive_queue);
			flexsc_fetch(&sk->sk_lock);
			flexsc_fetch(&sk->sk_protocol);
		}
	}
	return call;
}
