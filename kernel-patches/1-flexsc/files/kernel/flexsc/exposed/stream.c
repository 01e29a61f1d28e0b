// SPDX-License-Identifier: GPL-2.0
/*
 * Moving a connection's bytes between its socket and its rings.
 *
 * Errors and urgent data are left in the socket, and the slot is handed over.
 * The process then meets them through ordinary calls, exactly as it would have.
 */
#include <linux/security.h>
#include <linux/sizes.h>
#include <linux/uio.h>
#include <net/tcp.h>

#include "arena.h"

static struct socket *flexsc_socket(const struct flexsc_exposed *slot)
{
	return slot->file->private_data;
}

/* Whether rings can behave as this socket does. */
bool flexsc_stream_suits(struct file *file)
{
	struct socket *sock = sock_from_file(file);
	struct sock *sk = sock ? sock->sk : NULL;

	return sk && sk_is_tcp(sk) && sock->state == SS_CONNECTED &&
	       !READ_ONCE(inet_csk(sk)->icsk_ulp_ops) &&
	       READ_ONCE(sk->sk_rcvtimeo) == MAX_SCHEDULE_TIMEOUT &&
	       READ_ONCE(sk->sk_sndtimeo) == MAX_SCHEDULE_TIMEOUT &&
	       READ_ONCE(sk->sk_rcvlowat) == 1 && READ_ONCE(sk->sk_peek_off) < 0 &&
	       !sock_flag(sk, SOCK_LINGER) && !READ_ONCE(sk->sk_tsflags) &&
	       tcp_notsent_lowat(tcp_sk(sk)) == UINT_MAX &&
	       /* Or each detach could force another ring past the send buffer. */
	       !READ_ONCE(sk->sk_wmem_queued);
}

/* Without moving the socket's own offset for peeking, which other calls would see. */
static int flexsc_peek(struct socket *sock, struct msghdr *header, u32 skipped)
{
	int result = security_socket_recvmsg(sock, header, msg_data_left(header), MSG_PEEK);
	struct sock *sk = sock->sk;
	struct sk_buff *skb;
	u32 seq;

	if (result)
		return result;
	lock_sock(sk);
	seq = tcp_sk(sk)->copied_seq + skipped;
	skb_queue_walk(&sk->sk_receive_queue, skb) {
		u32 offset = seq - TCP_SKB_CB(skb)->seq, part;

		if (offset >= skb->len)
			continue;
		part = min_t(size_t, skb->len - offset, msg_data_left(header));
		if (!part || skb_copy_datagram_msg(skb, offset, header, part))
			break;
		seq += part;
		result += part;
	}
	if (!result && !(sk->sk_shutdown & RCV_SHUTDOWN))
		result = -EAGAIN;
	release_sock(sk);
	return result;
}

/* Sends from, or peeks into, @length bytes of a ring. */
static int flexsc_transfer(struct flexsc_exposed *slot, bool send, u32 position, u32 length)
{
	u32 size = slot->arena->params.ring_bytes, offset = position & (size - 1);
	u8 *ring = flexsc_rx_ring(slot) + (send ? size : 0);
	u32 first = min(length, size - offset);
	struct kvec parts[] = { { ring + offset, first }, { ring, length - first } };
	struct msghdr header = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL };
	struct socket *sock = flexsc_socket(slot);
	int result;

	iov_iter_kvec(&header.msg_iter, send ? ITER_SOURCE : ITER_DEST, parts,
		      first < length ? 2 : 1, length);
	if (send)
		result = sock_sendmsg(sock, &header);
	else
		result = flexsc_peek(sock, &header, position - slot->rx_head);

	/* An error that came a moment ago has been taken. Put it back. */
	if (result < 0 && result != -EAGAIN && result != -EPIPE &&
	    READ_ONCE(sock->sk->sk_state) == TCP_CLOSE)
		cmpxchg(&sock->sk->sk_err, 0, -result);
	return result;
}

/* A stream that has lost bytes must never look complete. */
static void flexsc_cut(struct flexsc_exposed *slot)
{
	tcp_abort(flexsc_socket(slot)->sk, ECONNABORTED);
	flexsc_raise(slot, FLEXSC_SLOT_HAND_OVER);
}

static u32 flexsc_unsent(const struct flexsc_exposed *slot)
{
	/* Pairs with the process's release, after it filled the ring. */
	return smp_load_acquire(&slot->shared->tx_tail) - slot->tx_head;
}

static void flexsc_send(struct flexsc_exposed *slot, u32 length)
{
	struct sock *sk = flexsc_socket(slot)->sk;
	int sent = -EINVAL;

	/* A reset discards what a plain socket has queued, too. */
	if (READ_ONCE(sk->sk_state) == TCP_CLOSE)
		return;
	if (length <= slot->arena->params.ring_bytes)
		sent = flexsc_transfer(slot, true, slot->tx_head, length);
	if (sent <= 0) {
		if (sent != -EAGAIN)
			flexsc_cut(slot);
		return;
	}

	flexsc_count(ring_sends, 1);
	slot->tx_head += sent;
	/* Pairs with the process's acquire, before it reuses the room. */
	smp_store_release(&slot->shared->tx_head, slot->tx_head);
	/* A full barrier. Pairs with the process's, after it set the flag. */
	if (xchg(&slot->shared->wants_room, 0))
		flexsc_notify(slot);
}

/* The process was told that these bytes were sent, so the socket makes room. */
static void flexsc_force(struct flexsc_exposed *slot)
{
	struct sock *sk = flexsc_socket(slot)->sk;
	u32 length = flexsc_unsent(slot), end = slot->tx_head + length;
	int limit, stretched, room = 2 * slot->arena->params.ring_bytes + SZ_128K;

	if (length && flexsc_rings_allowed()) {
		flexsc_send(slot, length);
		if (slot->tx_head == end)
			return;
		lock_sock(sk);
		limit = sk->sk_sndbuf;
		stretched = size_add(sk->sk_wmem_queued, room);
		WRITE_ONCE(sk->sk_sndbuf, stretched);
		release_sock(sk);

		flexsc_send(slot, end - slot->tx_head);

		/* A size that was set meanwhile stays. */
		lock_sock(sk);
		if (sk->sk_sndbuf == stretched)
			WRITE_ONCE(sk->sk_sndbuf, limit);
		release_sock(sk);
	}
	if (slot->tx_head != end)
		flexsc_cut(slot);
}

static void flexsc_shut_down(struct flexsc_exposed *slot)
{
	if (slot->shut_down)
		return;
	slot->shut_down = true;
	flexsc_force(slot);
	__sys_shutdown_sock(flexsc_socket(slot), SHUT_WR);
}

/* Drops from the socket what the process has consumed from the ring. */
static void flexsc_discard(struct flexsc_exposed *slot)
{
	/* Pairs with the process's release, after it has read the bytes. */
	u32 length = smp_load_acquire(&slot->shared->rx_head) - slot->rx_head;
	struct msghdr header = { };
	/* TCP copies nothing, but a protocol that was pushed on top of it might. */
	struct kvec spare = { flexsc_rx_ring(slot), length };

	if (!length)
		return;
	iov_iter_kvec(&header.msg_iter, ITER_DEST, &spare, 1, length);
	if (length > slot->rx_tail - slot->rx_head ||
	    sock_recvmsg(flexsc_socket(slot), &header, MSG_DONTWAIT | MSG_TRUNC) != length)
		flexsc_cut(slot);
	else
		slot->rx_head += length;
}

static bool flexsc_needs_socket(struct sock *sk)
{
	return READ_ONCE(sk->sk_err) || READ_ONCE(tcp_sk(sk)->urg_data);
}

static void flexsc_receive(struct flexsc_exposed *slot)
{
	struct sock *sk = flexsc_socket(slot)->sk;
	struct tcp_sock *tp = tcp_sk(sk);
	u32 size = slot->arena->params.ring_bytes;

	while (!slot->flags) {
		bool closed = READ_ONCE(sk->sk_shutdown) & RCV_SHUTDOWN;
		u32 held = slot->rx_tail - slot->rx_head;
		int received;

		if (!closed && (held == size ||
				READ_ONCE(tp->rcv_nxt) - READ_ONCE(tp->copied_seq) <= held))
			return;

		/* With a full ring, the end could not show behind all the data. */
		received = held < size ?
			   flexsc_transfer(slot, false, slot->rx_tail, size - held) : -ENOBUFS;
		if (received == -EAGAIN)
			return;
		if (received < 0 || flexsc_needs_socket(sk)) {
			flexsc_raise(slot, FLEXSC_SLOT_HAND_OVER);
		} else if (!received) {
			flexsc_raise(slot, FLEXSC_SLOT_EOF);
		} else {
			flexsc_count(ring_receives, 1);
			slot->rx_tail += received;
			/* Pairs with the process's acquire, before it reads. */
			smp_store_release(&slot->shared->rx_tail, slot->rx_tail);
			flexsc_notify(slot);
		}
	}
}

void flexsc_stream_serve(struct flexsc_exposed *slot, u32 requests)
{
	struct sock *sk = flexsc_socket(slot)->sk;
	u32 unsent = flexsc_unsent(slot);

	/* First, so that the reply carries the ACK. */
	if (requests & FLEXSC_SLOT_SHUTDOWN)
		flexsc_shut_down(slot);
	else if (unsent)
		flexsc_send(slot, unsent);
	flexsc_discard(slot);

	/* A close that we did not begin was a reset, even if it left no error. */
	if (flexsc_needs_socket(sk) ||
	    (READ_ONCE(sk->sk_state) == TCP_CLOSE && !slot->shut_down))
		flexsc_raise(slot, FLEXSC_SLOT_HAND_OVER);
	flexsc_receive(slot);
}

/* Leaves the socket as if the process had made ordinary calls all along. */
void flexsc_stream_finish(struct flexsc_exposed *slot, u32 requests)
{
	if (requests & FLEXSC_SLOT_SHUTDOWN)
		flexsc_shut_down(slot);
	else
		flexsc_force(slot);
	/* TCP would answer a close with a reset if these were still there. */
	flexsc_discard(slot);
}
