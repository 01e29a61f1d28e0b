// SPDX-License-Identifier: GPL-2.0
/*
 * Holding a batch's packets back. Only a packet that would have bypassed an
 * empty qdisc is held, so no queueing policy and no drop is hidden from its
 * sender. pfifo_fast and fq_codel allow that, and shapers do not.
 */
#include <linux/net_plug.h>
#include <linux/netdevice.h>
#include <net/pkt_sched.h>
#include <net/sock.h>

/* The most packets held. It bounds the first one's delay, and the time with BHs off. */
#define NET_PLUG_MAX	16

static bool net_plug_is_empty(struct Qdisc *q)
{
	return q->flags & TCQ_F_NOLOCK ? nolock_qdisc_is_empty(q) : qdisc_is_empty(q);
}

static bool net_plug_may_bypass(struct Qdisc *q)
{
	return (q->flags & TCQ_F_CAN_BYPASS) && net_plug_is_empty(q);
}

/*
 * Sends @list straight to the driver. Returns false, having sent nothing, if
 * the qdisc is running or has packets that must go first.
 */
static bool net_plug_bypass(struct sk_buff *list, struct Qdisc *q,
			    struct netdev_queue *txq, spinlock_t *lock)
{
	bool empty;

	if (!net_plug_may_bypass(q) || !qdisc_run_begin(q))
		return false;

	empty = net_plug_is_empty(q);
	if (empty) {
		for (struct sk_buff *skb = list; skb; skb = skb->next)
			if (lock)
				qdisc_bstats_update(q, skb);
			else
				qdisc_bstats_cpu_update(q, skb);
		if (sch_direct_xmit(list, q, txq->dev, txq, lock, true) && !net_plug_is_empty(q))
			__qdisc_run(q);
	}
	qdisc_run_end(q);
	return empty;
}

/* Does for @list what __dev_xmit_skb() does for one packet. Returns the packets to drop. */
static struct sk_buff *net_plug_xmit(struct sk_buff *list, struct Qdisc *q,
				     struct netdev_queue *txq, spinlock_t *lock)
{
	struct sk_buff *skb, *next, *dropped = NULL;

	/*
	 * The qdisc has changed since the packets were held. Drop them, as
	 * replacing a qdisc drops the packets that it has queued.
	 */
	if (!(q->flags & TCQ_F_CAN_BYPASS) ||
	    (lock && test_bit(__QDISC_STATE_DEACTIVATED, &q->state)))
		return list;
	for (skb = list; skb; skb = skb->next)
		qdisc_calculate_pkt_len(skb, q);
	if (net_plug_bypass(list, q, txq, lock))
		return NULL;

	skb_list_walk_safe(list, skb, next) {
		skb_mark_not_on_list(skb);
		/*
		 * __dev_xmit_skb() uses q->owner to detect a packet that a
		 * filter has sent back to the same qdisc.
		 */
		if (lock)
			WRITE_ONCE(q->owner, smp_processor_id());
		q->enqueue(skb, q, &dropped);
		if (lock)
			WRITE_ONCE(q->owner, -1);
	}
	qdisc_run(q);
	return dropped;
}

/* Unlinks and returns, in order, the packets of *@list that share the first one's TX queue. */
static struct sk_buff *net_plug_take_queue(struct sk_buff **list)
{
	u16 queue = skb_get_queue_mapping(*list);
	struct sk_buff *taken, **tail = &taken, *skb;

	while ((skb = *list)) {
		if (skb_get_queue_mapping(skb) == queue) {
			*list = skb->next;
			*tail = skb;
			tail = &skb->next;
		} else {
			list = &skb->next;
		}
	}
	*tail = NULL;
	return taken;
}

static void net_plug_send_queue(struct sk_buff *list, struct net_device *dev)
{
	struct netdev_queue *txq = skb_get_tx_queue(dev, list);
	struct Qdisc *q = rcu_dereference_bh(txq->qdisc);

	/* The device may have lost this queue while the task was preempted. */
	if (skb_get_queue_mapping(list) < READ_ONCE(dev->real_num_tx_queues)) {
		spinlock_t *lock = q->flags & TCQ_F_NOLOCK ? NULL : qdisc_lock(q);

		if (lock)
			spin_lock(lock);
		list = net_plug_xmit(list, q, txq, lock);
		if (lock)
			spin_unlock(lock);
	}
	if (list)
		kfree_skb_list_reason(list, SKB_DROP_REASON_QDISC_DROP);
}

/*
 * Sends the held packets, one TX queue at a time, since many NICs spread flows
 * over their queues. That can reorder packets of different queues, between
 * which Linux keeps no order anyway.
 */
static void net_plug_send(struct net_plug *plug)
{
	struct sk_buff *list = plug->first;

	lockdep_assert_in_rcu_read_lock_bh();
	if (!plug->count)
		return;
	WRITE_ONCE(plug->count, 0);

	while (list)
		net_plug_send_queue(net_plug_take_queue(&list), plug->dev);
	dev_put(plug->dev);
}

void __net_flush_plug(struct net_plug *plug)
{
	rcu_read_lock_bh();
	net_detach_plug();
	net_plug_send(plug);
	net_attach_plug(plug);
	rcu_read_unlock_bh();
}

/*
 * TCP calls this when it keeps data back, as it does to cork. An ACK on another
 * CPU could send that data, which must not overtake the socket's held packets.
 */
void net_flush_plug_for(const struct sock *sk)
{
	struct net_plug *plug = current->net_plug;
	struct sk_buff *skb;

	if (!plug)
		return;
	local_bh_disable();
	skb = plug->count ? plug->first : NULL;
	while (skb && skb->sk != sk)
		skb = skb->next;
	if (skb)
		__net_flush_plug(plug);
	local_bh_enable();
}

/* Only a packet that the task itself is sending, on a TCP or UDP socket, is held. */
static bool net_plug_may_hold(const struct sk_buff *skb, struct netdev_queue *txq)
{
	const struct sock *sk = skb->sk;

	/* A tc action can choose a queue without noting it in the packet. */
	if (!in_task() || !sk || !sk_fullsock(sk) || skb_get_tx_queue(txq->dev, skb) != txq ||
	    !net_plug_may_bypass(rcu_dereference_bh(txq->qdisc)))
		return false;
	/*
	 * If TCP has more data queued, an ACK on another CPU could send it
	 * ahead of this packet.
	 */
	if (sk_is_tcp(sk))
		return sock_owned_by_user_nocheck(sk) &&
		       skb_queue_len_lockless(&sk->sk_write_queue) <= 1;
	/* A held packet counts against the send buffer, and must not make the next send fail. */
	return sk_is_udp(sk) && sock_writeable(sk);
}

bool __net_plug_takes(struct net_plug *plug, struct sk_buff *skb,
		      struct netdev_queue *txq)
{
	bool hold = net_plug_may_hold(skb, txq);

	/* Send the held packets first, since they may belong to the same flow as @skb. */
	if (!hold || txq->dev != plug->dev)
		net_plug_send(plug);
	if (!hold)
		return false;

	if (plug->count) {
		plug->last->next = skb;
	} else {
		dev_hold(txq->dev);
		plug->dev = txq->dev;
		plug->first = skb;
	}
	skb_mark_not_on_list(skb);
	plug->last = skb;
	WRITE_ONCE(plug->count, plug->count + 1);
	if (plug->count == NET_PLUG_MAX)
		net_plug_send(plug);
	return true;
}
