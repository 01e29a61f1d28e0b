// SPDX-License-Identifier: GPL-2.0
/*
 * Lending one socket, and settling its loan.
 *
 * Errors, ends and urgent data are never lent. The borrower meets them through
 * ordinary calls, exactly as it would have.
 */
#include <linux/fdtable.h>
#include <linux/security.h>
#include <linux/sizes.h>
#include <linux/uio.h>
#include <net/tcp.h>

#include "../stats.h"
#include "loans.h"

#define FLEXSC_SEND_TRIES	8

static struct flexsc_debt __rcu **flexsc_debt_of(struct socket *sock)
{
	return (struct flexsc_debt __rcu **)&SOCK_INODE(sock)->i_private;
}

/* Other kinds of socket can be without an inode. */
static struct flexsc_debt *flexsc_find_debt(struct sock *sk)
{
	struct socket *sock = sk_is_tcp(sk) ? READ_ONCE(sk->sk_socket) : NULL;

	return sock ? rcu_dereference_raw(*flexsc_debt_of(sock)) : NULL;
}

bool flexsc_is_tcp(struct file *file)
{
	struct socket *sock = sock_from_file(file);

	return sock && sk_is_tcp(sock->sk);
}

/* Returns the state from before. A full barrier. */
static union flexsc_loan_state flexsc_withdraw(struct flexsc_debt *debt, u16 flags)
{
	union flexsc_loan_state mask = { .flags = flags };

	mask.word = atomic64_fetch_andnot(mask.word, (atomic64_t *)&debt->loan->state.word);
	return mask;
}

/* Whether memory can behave as this socket does. */
static bool flexsc_suits(struct sock *sk)
{
	const struct tcp_sock *tp = tcp_sk(sk);

	return sk->sk_state == TCP_ESTABLISHED && !sk->sk_err && !sk->sk_shutdown &&
	       !tp->urg_data && !tp->repair && !inet_csk(sk)->icsk_ulp_ops &&
	       sk->sk_data_ready == sock_def_readable && !sk->sk_user_data &&
	       sk->sk_rcvlowat == 1 && sk->sk_peek_off < 0 && !sk->sk_tsflags;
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

/* As much as a send would take at once. */
static u32 flexsc_room(struct socket *sock, u32 limit)
{
	struct msghdr header = { };
	struct sock *sk = sock->sk;

	if (sk->sk_write_pending || tcp_notsent_lowat(tcp_sk(sk)) != UINT_MAX ||
	    tcp_under_memory_pressure(sk) || !sk_stream_is_writeable(sk) ||
	    security_socket_sendmsg(sock, &header, limit))
		return 0;
	return min_t(u32, limit, sk_stream_wspace(sk) / 2);
}

static bool flexsc_lend_locked(struct flexsc_debt *debt, struct socket *sock, int fd,
			       bool with_room)
{
	struct flexsc_borrower *borrower = debt->borrower;
	struct flexsc_loans *shared = borrower->shared;
	u32 limit = min(READ_ONCE(shared->max_bytes), FLEXSC_MAX_LOAN);
	u32 at = borrower->received_end;
	struct flexsc_loan *loan = debt->loan;
	struct msghdr header = { };
	struct sock *sk = sock->sk;
	u32 bytes = tcp_sk(sk)->rcv_nxt - tcp_sk(sk)->copied_seq;

	if (!flexsc_suits(sk) || bytes > min(limit, FLEXSC_LOAN_AREA - at) ||
	    security_socket_recvmsg(sock, &header, bytes, MSG_DONTWAIT) ||
	    !flexsc_copy_received(sk, &shared->received[at], bytes))
		return false;
	borrower->received_end = ALIGN(at + bytes, FLEXSC_REPLY_UNIT);

	sock_hold(sk);
	debt->sk = sk;
	debt->bytes = bytes;
	debt->room = with_room ? flexsc_room(sock, limit) : 0;
	debt->out = true;
	debt->used = false;

	WRITE_ONCE(loan->fd, fd);
	WRITE_ONCE(loan->at, at);
	WRITE_ONCE(loan->bytes, bytes);
	WRITE_ONCE(loan->room, debt->room);
	WRITE_ONCE(loan->state.word, FLEXSC_LOAN_OPEN | FLEXSC_LOAN_QUIET | FLEXSC_LOAN_NONBLOCK);
	WRITE_ONCE(shared->index[fd % FLEXSC_LOAN_INDEX], debt - borrower->debts);
	rcu_assign_pointer(*flexsc_debt_of(sock), debt);
	return true;
}

bool flexsc_lend(struct flexsc_debt *debt, struct file *file, int fd, bool with_room)
{
	struct socket *sock = file->private_data;
	bool lent;

	lock_sock(sock->sk);
	lent = flexsc_lend_locked(debt, sock, fd, with_room);
	release_sock(sock->sk);
	if (!lent)
		return false;

	/* Pairs with __flexsc_file_changed(): it sees the debt, or this sees the change. */
	smp_mb();
	guard(rcu)();
	if (files_lookup_fd_raw(current->files, fd) != file)
		flexsc_withdraw(debt, FLEXSC_LOAN_OPEN);
	else if (!(READ_ONCE(file->f_flags) & O_NONBLOCK))
		flexsc_withdraw(debt, FLEXSC_LOAN_NONBLOCK);
	return true;
}

/* The borrower was told that these bytes were sent, so the socket makes room. */
static void flexsc_send_reply(struct sock *sk, u8 *reply, u32 bytes)
{
	struct msghdr header = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL };
	struct kvec vec = { reply, bytes };
	int limit = sk->sk_sndbuf;

	/* A reset discards what a plain socket has queued, too. Its error has to stay. */
	if (sk->sk_err || (sk->sk_shutdown & SEND_SHUTDOWN))
		return;

	iov_iter_kvec(&header.msg_iter, ITER_SOURCE, &vec, 1, bytes);
	tcp_sendmsg_locked(sk, &header, bytes);
	for (int tries = FLEXSC_SEND_TRIES; msg_data_left(&header) && tries; tries--) {
		WRITE_ONCE(sk->sk_sndbuf, INT_MAX);
		sk_forced_mem_schedule(sk, 2 * FLEXSC_MAX_LOAN);
		tcp_sendmsg_locked(sk, &header, msg_data_left(&header));
		WRITE_ONCE(sk->sk_sndbuf, limit);
	}

	/* A stream that has lost bytes must never look complete. */
	if (msg_data_left(&header)) {
		local_bh_disable();
		tcp_done_with_error(sk, ECONNABORTED);
		local_bh_enable();
	}
}

static void flexsc_settle_loan(struct flexsc_debt *debt, struct sock *sk)
{
	union flexsc_loan_state state = flexsc_withdraw(debt, U16_MAX);
	u32 at = min(state.reply_at * FLEXSC_REPLY_UNIT, FLEXSC_LOAN_AREA);
	u32 reply_bytes = min3(state.reply_bytes + 0U, debt->room + 0U, FLEXSC_LOAN_AREA - at);
	u32 taken = min(state.taken, debt->bytes);

	RCU_INIT_POINTER(*flexsc_debt_of(sk->sk_socket), NULL);
	if (taken) {
		tcp_read_done(sk, taken);
		flexsc_count(ring_receives, 1);
	}
	if (reply_bytes) {
		flexsc_send_reply(sk, &debt->borrower->shared->replies[at], reply_bytes);
		flexsc_count(ring_sends, 1);
	}
	debt->used = taken || reply_bytes;
	/* Pairs with flexsc_collect(). The record and the areas may now be reused. */
	smp_store_release(&debt->out, false);
}

void __flexsc_sock_locked(struct sock *sk)
{
	struct flexsc_debt *debt = flexsc_find_debt(sk);

	if (debt)
		flexsc_settle_loan(debt, sk);
}

void __flexsc_sock_settle(struct sock *sk)
{
	if (flexsc_find_debt(sk)) {
		lock_sock(sk);
		release_sock(sk);
	}
}

void flexsc_collect(struct flexsc_debt *debt)
{
	/* Pairs with flexsc_settle_loan(). */
	if (smp_load_acquire(&debt->out)) {
		lock_sock(debt->sk);
		release_sock(debt->sk);
	}
}

/*
 * These two can find a record that has since been reused. They then take from
 * another loan, whose calls merely trap.
 */
void __flexsc_sock_stirred(struct sock *sk, bool state_changed)
{
	struct flexsc_debt *debt = flexsc_find_debt(sk);

	if (debt)
		flexsc_withdraw(debt, state_changed ? FLEXSC_LOAN_OPEN : FLEXSC_LOAN_QUIET);
}

void __flexsc_file_changed(struct file *file)
{
	struct socket *sock = sock_from_file(file);
	struct flexsc_debt *debt;

	if (!sock)
		return;
	/* Pairs with flexsc_lend(). */
	smp_mb();
	guard(rcu)();
	debt = rcu_dereference(*flexsc_debt_of(sock));
	if (debt)
		flexsc_withdraw(debt, FLEXSC_LOAN_OPEN);
}
