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

/* Bounds the wait of the first packet, and the time with BHs off. */
#define NET_PLUG_MAX	16

static bool net_plug_is_empty(struct Qdisc *q)
{
	return q->flags & TCQ_F_NOLOCK ? nolock_qdisc_is_empty(q) : qdisc_is_empty(q);
}

static bool net_plug_may_bypass(struct Qdisc *q)
{
	return (q->flags & TCQ_F_CAN_BYPASS) && net_plug_is_empty(q);
}

/* Returns false if the qdisc is in use, or has packets that must go first. */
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

/* What __dev_xmit_skb() does for one packet. Returns those that were dropped. */
static struct sk_buff *net_plug_xmit(struct sk_buff *list, struct Qdisc *q,
				     struct netdev_queue *txq, spinlock_t *lock)
{
	struct sk_buff *skb, *next, *dropped = NULL;

	/* Replacing a qdisc drops its packets. */
	if (!(q->flags & TCQ_F_CAN_BYPASS) ||
	    (lock && test_bit(__QDISC_STATE_DEACTIVATED, &q->state)))
		return list;
	for (skb = list; skb; skb = skb->next)
		qdisc_calculate_pkt_len(skb, q);
	if (net_plug_bypass(list, q, txq, lock))
		return NULL;

	skb_list_walk_safe(list, skb, next) {
		skb_mark_not_on_list(skb);
		/* By this, Linux tells that a filter has sent the packet back to its qdisc. */
		if (lock)
			WRITE_ONCE(q->owner, smp_processor_id());
		q->enqueue(skb, q, &dropped);
		if (lock)
			WRITE_ONCE(q->owner, -1);
	}
	qdisc_run(q);
	return dropped;
}

/* Takes out of *@list the packets for the same queue as its first, in their order. */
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

/* Many cards hash flows over their queues. Linux keeps no order between two queues. */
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
	/* If TCP has more to send, an ACK on another CPU could make that overtake. */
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

	/* What was held goes first, since it may be of the same flow. */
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
