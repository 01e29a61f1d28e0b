// SPDX-License-Identifier: GPL-2.0
/*
 * Lending one socket, and settling its loan.
 *
 * Errors, EOF and urgent data are never lent. The borrower gets them from
 * ordinary calls, exactly as it would without loans.
 */
#include <linux/fdtable.h>
#include <linux/fsnotify.h>
#include <linux/security.h>
#include <linux/uio.h>
/* This header does not include what it needs, so it follows the others. */
#include <linux/eventpoll.h>
#include <net/rps.h>
#include <net/tcp.h>

#include "../stats.h"
#include "loans.h"

/* The socket flags that make no difference to a plain read or write. */
#define FLEXSC_SOCK_FLAGS	(BIT(SOCK_BROADCAST) | BIT(SOCK_FILTER_LOCKED) | \
				 BIT(SOCK_KEEPOPEN) | BIT(SOCK_LINGER) | BIT(SOCK_LOCALROUTE) | \
				 BIT(SOCK_RCU_FREE) | BIT(SOCK_URGINLINE) | \
				 BIT(SOCK_USE_WRITE_QUEUE) | BIT(SOCK_ZAPPED) | BIT(SOCK_ZEROCOPY))

#define FLEXSC_SEND_TRIES	8

static struct flexsc_record __rcu **flexsc_record_slot(struct socket *sock)
{
	return (struct flexsc_record __rcu **)&SOCK_INODE(sock)->i_private;
}

/* Only TCP sockets are looked at, because other kinds may have no inode. */
static struct flexsc_record *flexsc_find_record(struct sock *sk)
{
	struct socket *sock = sk_is_tcp(sk) ? READ_ONCE(sk->sk_socket) : NULL;

	return sock ? rcu_dereference_raw(*flexsc_record_slot(sock)) : NULL;
}

bool flexsc_is_tcp(struct file *file)
{
	struct socket *sock = sock_from_file(file);

	return sock && sk_is_tcp(sock->sk);
}

/*
 * Returns the record of a TCP socket's loan, or NULL. Call it under RCU. The
 * loan may be settled at any time.
 */
const struct flexsc_record *flexsc_record_of(struct file *file)
{
	return rcu_dereference(*flexsc_record_slot(file->private_data));
}

/* Clears @flags, with a full barrier, and returns the state from before. */
static union flexsc_loan_state flexsc_withdraw(struct flexsc_record *record, u16 flags)
{
	union flexsc_loan_state mask = { .flags = flags };

	mask.word = atomic64_fetch_andnot(mask.word, (atomic64_t *)&record->loan->state.word);
	return mask;
}

/* Returns true if @sk is in the one state in which a loan behaves as the socket would. */
static bool flexsc_is_lendable(struct sock *sk)
{
	const struct tcp_sock *tp = tcp_sk(sk);

	return sk->sk_state == TCP_ESTABLISHED && !sk->sk_err && !sk->sk_shutdown &&
	       !(sk->sk_flags & ~FLEXSC_SOCK_FLAGS) && sk->sk_prot == sk->sk_prot_creator &&
	       sk->sk_data_ready == sock_def_readable && !sk->sk_user_data &&
	       sk->sk_rcvlowat == 1 && sk->sk_peek_off < 0 && !sk->sk_tsflags &&
	       !tp->urg_data && !tp->repair && !tp->recvmsg_inq && !inet_csk(sk)->icsk_ulp_ops;
}

static bool flexsc_copy_received(struct sock *sk, u8 *to, u32 bytes)
{
	u32 seq = tcp_sk(sk)->copied_seq;
	struct sk_buff *skb;

	skb_queue_walk(&sk->sk_receive_queue, skb) {
		u32 offset = seq - TCP_SKB_CB(skb)->seq, part;

		if (offset >= skb->len)
			continue;
		part = min(skb->len - offset, bytes);
		if ((TCP_SKB_CB(skb)->tcp_flags & TCPHDR_SYN) ||
		    skb_copy_bits(skb, offset, to, part))
			return false;
		to += part;
		seq += part;
		bytes -= part;
	}
	return !bytes;
}

/* Returns the room for a reply: a size, up to @limit, that a send would accept at once. */
static u32 flexsc_room(struct sock *sk, u32 limit)
{
	if (sk->sk_write_pending || tcp_notsent_lowat(tcp_sk(sk)) != UINT_MAX ||
	    tcp_under_memory_pressure(sk) || !sk_stream_is_writeable(sk))
		return 0;
	return min_t(u32, limit, sk_stream_wspace(sk) / 2);
}

static bool flexsc_lend_locked(struct flexsc_record *record, struct socket *sock, int fd,
			       u32 max_bytes, u32 max_room)
{
	struct flexsc_borrower *borrower = record->borrower;
	struct flexsc_loans *shared = borrower->shared;
	struct flexsc_loan *loan = record->loan;
	u32 at = borrower->received_end;
	struct sock *sk = sock->sk;
	u32 bytes = tcp_sk(sk)->rcv_nxt - tcp_sk(sk)->copied_seq;

	if (sock_owned_by_user_nocheck(sk) || rcu_access_pointer(*flexsc_record_slot(sock)) ||
	    !flexsc_is_lendable(sk) || bytes > min(max_bytes, FLEXSC_LOAN_AREA - at) ||
	    !flexsc_copy_received(sk, &shared->received[at], bytes))
		return false;
	borrower->received_end = ALIGN(at + bytes, FLEXSC_REPLY_UNIT);

	sock_hold(sk);
	record->sk = sk;
	record->copied_seq = tcp_sk(sk)->copied_seq;
	record->bytes = bytes;
	record->room = max_room ? flexsc_room(sk, max_room) : 0;
	record->out = true;
	record->used = false;

	WRITE_ONCE(loan->fd, fd);
	WRITE_ONCE(loan->at, at);
	WRITE_ONCE(loan->bytes, bytes);
	WRITE_ONCE(loan->room, record->room);
	WRITE_ONCE(loan->state.word, FLEXSC_LOAN_OPEN | FLEXSC_LOAN_QUIET | FLEXSC_LOAN_NONBLOCK);
	WRITE_ONCE(shared->index[fd % FLEXSC_LOAN_INDEX], record - borrower->records);
	rcu_assign_pointer(*flexsc_record_slot(sock), record);
	return true;
}

/* Fills @record, and returns true, if the socket can be lent. */
bool flexsc_lend(struct flexsc_record *record, struct file *file, int fd, u32 max_bytes,
		 u32 max_room)
{
	struct socket *sock = file->private_data;
	struct msghdr header = { };
	bool lent;

	/* The calls that the loan serves would have made these checks. */
	if (fsnotify_sb_has_watchers(file_inode(file)->i_sb) ||
	    security_file_permission(file, MAY_READ | MAY_WRITE) ||
	    security_socket_recvmsg(sock, &header, max_bytes, MSG_DONTWAIT))
		return false;
	if (max_room && security_socket_sendmsg(sock, &header, max_room))
		max_room = 0;

	spin_lock_bh(&sock->sk->sk_lock.slock);
	lent = flexsc_lend_locked(record, sock, fd, max_bytes, max_room);
	spin_unlock_bh(&sock->sk->sk_lock.slock);
	if (!lent)
		return false;
	sock_rps_record_flow(sock->sk);

	/*
	 * Pairs with the barrier in __flexsc_file_changed(): either that
	 * function sees the record, or this one sees the change to the file.
	 */
	smp_mb();
	guard(rcu)();
	if (files_lookup_fd_raw(current->files, fd) != file)
		flexsc_withdraw(record, FLEXSC_LOAN_OPEN);
	else if (!(READ_ONCE(file->f_flags) & O_NONBLOCK))
		flexsc_withdraw(record, FLEXSC_LOAN_NONBLOCK);
	return true;
}

/* A stream that has lost or repeated bytes must not look complete, to either end. */
static void flexsc_reset_connection(struct sock *sk)
{
	local_bh_disable();
	bh_lock_sock(sk);
	if (sk->sk_state != TCP_CLOSE) {
		tcp_send_active_reset(sk, SK_RST_REASON_TCP_ABORT_ON_MEMORY);
		tcp_done_with_error(sk, ECONNABORTED);
	}
	bh_unlock_sock(sk);
	local_bh_enable();
}

/*
 * Queues the rest of a reply that an ordinary send would not take. The
 * borrower's write() has succeeded already, so this overrides whatever has come
 * up since: a smaller send buffer, a shortage of memory, or an error that the
 * connection survives. Such an error is put back for the next call to find.
 */
static noinline void flexsc_force_reply(struct sock *sk, struct msghdr *header)
{
	u32 lowat = tcp_sk(sk)->notsent_lowat;
	int sndbuf = sk->sk_sndbuf, error = 0;

	WRITE_ONCE(tcp_sk(sk)->notsent_lowat, UINT_MAX);
	for (int tries = FLEXSC_SEND_TRIES;
	     tries && msg_data_left(header) && sk->sk_state != TCP_CLOSE; tries--) {
		int needed = 2 * SKB_TRUESIZE(MAX_TCP_HEADER + msg_data_left(header));

		error = xchg(&sk->sk_err, 0) ?: error;
		WRITE_ONCE(sk->sk_sndbuf, max(sndbuf, sk->sk_wmem_queued + needed));
		sk_forced_mem_schedule(sk, needed);
		tcp_sendmsg_locked(sk, header, msg_data_left(header));
	}
	WRITE_ONCE(sk->sk_sndbuf, sndbuf);
	WRITE_ONCE(tcp_sk(sk)->notsent_lowat, lowat);
	cmpxchg(&sk->sk_err, 0, error);

	if (msg_data_left(header))
		flexsc_reset_connection(sk);
}

/* Queues the whole reply. If that fails, the connection is reset unless it is closed. */
static void flexsc_send_reply(struct sock *sk, u8 *reply, u32 bytes)
{
	struct msghdr header = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL };
	struct kvec vec = { reply, bytes };

	iov_iter_kvec(&header.msg_iter, ITER_SOURCE, &vec, 1, bytes);
	/* A send would consume a pending error. */
	if (likely(!sk->sk_err && sk->sk_state != TCP_CLOSE))
		tcp_sendmsg_locked(sk, &header, bytes);
	if (unlikely(msg_data_left(&header)))
		flexsc_force_reply(sk, &header);
}

static void flexsc_settle_locked(struct flexsc_record *record, struct sock *sk)
{
	union flexsc_loan_state state = flexsc_withdraw(record, U16_MAX);
	u32 at = min(state.reply_at * FLEXSC_REPLY_UNIT, FLEXSC_LOAN_AREA);
	u32 reply_bytes = min3(state.reply_bytes + 0U, record->room + 0U, FLEXSC_LOAN_AREA - at);
	u32 taken = min(state.taken, record->bytes);

	if (taken && unlikely(tcp_sk(sk)->copied_seq != record->copied_seq)) {
		/* Something that takes no lock, such as a BPF program, read the same bytes. */
		flexsc_reset_connection(sk);
	} else if (taken) {
		tcp_read_done(sk, taken);
		sk_peek_offset_bwd(sk, taken);
		flexsc_count(ring_receives, 1);
	}
	if (reply_bytes) {
		flexsc_send_reply(sk, &record->borrower->shared->replies[at], reply_bytes);
		flexsc_count(ring_sends, 1);
	}
	record->used = taken || reply_bytes;

	/* Pairs with __flexsc_socket_settle(): whoever finds no record finds the socket settled. */
	smp_store_release(&SOCK_INODE(sk->sk_socket)->i_private, NULL);
	/* Pairs with flexsc_settle_record(). The record and the areas may now be reused. */
	smp_store_release(&record->out, false);
}

bool __flexsc_sock_is_lent(struct sock *sk)
{
	return flexsc_find_record(sk);
}

void __flexsc_sock_locked(struct sock *sk)
{
	struct flexsc_record *record = flexsc_find_record(sk);

	if (record)
		flexsc_settle_locked(record, sk);
}

/* Taking the lock settles the loan, or waits for whoever is settling it. */
static void flexsc_settle_sock(struct sock *sk)
{
	lock_sock(sk);
	release_sock(sk);
}

void __flexsc_socket_settle(struct socket *sock)
{
	/* Pairs with flexsc_settle_locked(). */
	if (smp_load_acquire(&SOCK_INODE(sock)->i_private))
		flexsc_settle_sock(sock->sk);
}

void flexsc_settle_record(struct flexsc_record *record)
{
	/* Pairs with flexsc_settle_locked(). */
	if (smp_load_acquire(&record->out))
		flexsc_settle_sock(record->sk);
}

/*
 * This function and __flexsc_file_changed() can race with settling, and so find
 * a record that has since been reused. They then clear the flags of another
 * loan, which only makes that loan's calls trap.
 */
void __flexsc_sock_event(struct sock *sk, u16 flags)
{
	struct flexsc_record *record = flexsc_find_record(sk);

	if (record)
		flexsc_withdraw(record, flags);
}

void __flexsc_file_changed(struct file *file)
{
	struct socket *sock = sock_from_file(file);
	struct flexsc_record *record;

	if (file_is_epoll(file))
		__flexsc_epoll_changed(file, NULL);
	if (!sock)
		return;
	/* Pairs with flexsc_lend(). */
	smp_mb();
	guard(rcu)();
	record = rcu_dereference(*flexsc_record_slot(sock));
	if (record)
		flexsc_withdraw(record, FLEXSC_LOAN_OPEN);
}
