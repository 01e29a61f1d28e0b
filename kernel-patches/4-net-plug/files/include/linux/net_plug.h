/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The network's counterpart of blk_plug. A task that runs a batch of calls
 * holds their packets back, so that the driver gets many packets for one
 * doorbell write.
 */
#ifndef _LINUX_NET_PLUG_H
#define _LINUX_NET_PLUG_H

#include <linux/sched.h>

struct net_device;
struct netdev_queue;
struct sk_buff;
struct sock;

/*
 * A softirq that interrupts the task uses its plug too, so change it only with
 * BHs off.
 */
struct net_plug {
	struct sk_buff		*first;
	struct sk_buff		*last;
	struct net_device	*dev;
	unsigned int		count;
};

#ifdef CONFIG_FLEXSC

bool __net_plug_takes(struct net_plug *plug, struct sk_buff *skb,
		      struct netdev_queue *txq);
void __net_flush_plug(struct net_plug *plug);
void net_flush_plug_for(const struct sock *sk);

/*
 * Starts to hold the current task's packets in @plug, unless the task has a
 * plug already. Callers skip this for a single call, whose packet it would only
 * delay.
 */
static inline void net_start_plug(struct net_plug *plug)
{
	if (current->net_plug)
		return;
	plug->count = 0;
	/* An interrupt must not find the plug half initialised. */
	barrier();
	WRITE_ONCE(current->net_plug, plug);
}

static inline void net_flush_plug(void)
{
	struct net_plug *plug = current->net_plug;

	if (plug && READ_ONCE(plug->count))
		__net_flush_plug(plug);
}

static inline void net_finish_plug(struct net_plug *plug)
{
	if (current->net_plug != plug)
		return;
	net_flush_plug();
	WRITE_ONCE(current->net_plug, NULL);
}

/*
 * Whoever transmits detaches the task's plug first, with BHs off. A device that
 * passes a packet to another then finds no plug, and so cannot re-enter it.
 */
static inline struct net_plug *net_detach_plug(void)
{
	struct net_plug *plug = READ_ONCE(current->net_plug);

	if (plug)
		WRITE_ONCE(current->net_plug, NULL);
	return plug;
}

static inline void net_attach_plug(struct net_plug *plug)
{
	if (plug)
		WRITE_ONCE(current->net_plug, plug);
}

/* Returns false if the caller has to send @skb itself. @plug is detached, or NULL. */
static inline bool net_plug_takes(struct net_plug *plug, struct sk_buff *skb,
				  struct netdev_queue *txq)
{
	return plug && __net_plug_takes(plug, skb, txq);
}

#else

static inline void net_start_plug(struct net_plug *plug) { }
static inline void net_flush_plug(void) { }
static inline void net_flush_plug_for(const struct sock *sk) { }
static inline void net_finish_plug(struct net_plug *plug) { }
static inline struct net_plug *net_detach_plug(void) { return NULL; }
static inline void net_attach_plug(struct net_plug *plug) { }

static inline bool net_plug_takes(struct net_plug *plug, struct sk_buff *skb,
				  struct netdev_queue *txq)
{
	return false;
}

#endif
#endif /* _LINUX_NET_PLUG_H */
