/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * Exposed sockets: TCP buffers in memory that the process shares.
 *
 * An open FLEXSC_SOCKETS_DEVICE is an "arena". Its mapping holds a control
 * block, two rings of slot numbers, the slots, and for each slot a receive
 * ring and then a send ring. Heads and tails count up without wrapping at the
 * ring's size, which is a power of two. Each is stored with release semantics
 * and loaded with acquire.
 *
 * The "pump" moves bytes between rings and sockets. It is FLEXSC_SOCKETS_PUMP,
 * posted as a FlexSC call.
 */
#ifndef _UAPI_LINUX_FLEXSC_SOCKETS_H
#define _UAPI_LINUX_FLEXSC_SOCKETS_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define FLEXSC_SOCKETS_DEVICE	"/dev/flexsc-sockets"

#define FLEXSC_MAX_SLOTS	65536
#define FLEXSC_MIN_RING_BYTES	4096
#define FLEXSC_MAX_RING_BYTES	(1 << 20)
#define FLEXSC_ACCEPT_AHEAD	32
#define FLEXSC_NO_SLOT		(~0U)

/* flexsc_arena_control.flags */
#define FLEXSC_PUMP_ASLEEP	(1U << 0)	/* until a KICK or a WAIT */
#define FLEXSC_PUMP_GONE	(1U << 1)	/* until it is posted again */

/* At the start of the mapping. Each cache line has one writer. */
struct flexsc_arena_control {
	__u32	dirty_tail;	/* written by the process */
	__u32	pad0[15];
	__u32	event_tail;	/* written by the kernel, as are the rest */
	__u32	sequence;	/* changes when a sleeper should look again */
	__u32	pad1[14];
	__u32	flags;
	__u32	pad2[15];
};

/* flexsc_slot.requests. Each waits behind the bytes in the send ring. */
#define FLEXSC_SLOT_SHUTDOWN	(1U << 0)	/* for writing */
#define FLEXSC_SLOT_CLOSE	(1U << 1)	/* the descriptor, and the slot */
#define FLEXSC_SLOT_STOP	(1U << 2)	/* accepting */

/* flexsc_slot.flags */
#define FLEXSC_SLOT_EOF		(1U << 0)	/* behind the receive ring */
/* Only the socket itself can say what comes next: detach, and ask it. */
#define FLEXSC_SLOT_HAND_OVER	(1U << 1)

/*
 * A slot is in each ring of slot numbers at most once, so neither overflows.
 * Whoever changes a slot then exchanges @dirty or @notified with 1, and
 * appends the slot's number if it was 0. The reader exchanges it with 0, and
 * then looks at the slot.
 */
struct flexsc_slot {
	/* Written by the process, except when the kernel takes the slot. */
	__u32	rx_head;
	__u32	tx_tail;
	__u32	requests;
	__u32	dirty;
	/* Set it to get an event when @tx_head moves. The kernel clears it. */
	__u32	wants_room;
	__u32	pad0[11];

	/* Written by the kernel. */
	__u32	rx_tail;
	__u32	tx_head;
	__u32	flags;
	__u32	notified;
	/* Changes when the slot is freed, before its descriptor is closed. */
	__u32	generation;
	/* A watched epoll may have events. The process clears it, and asks. */
	__u32	stirred;
	__u32	pad1[10];
};

/* A listener's receive ring holds these. */
struct flexsc_accepted {
	__s32	fd;
	__u32	slot;		/* FLEXSC_NO_SLOT for a plain socket */
	__u32	address_length;
	__u32	pad;
	__u8	address[48];
};

struct flexsc_arena_params {
	__u32	slots;
	__u32	ring_bytes;	/* a power of two */
	__u32	spin_us;	/* how long the pump polls before it naps */
	__u32	flags;		/* must be zero */

	/* Filled in by the kernel. Offsets are within the mapping. */
	__u32	map_size;
	__u32	queue_size;	/* of both rings of slot numbers */
	__u32	dirty_offset;
	__u32	events_offset;
	__u32	slots_offset;
	__u32	rings_offset;
};

/* A connection, a listener to accept from, or an epoll to watch. */
struct flexsc_expose {
	__s32	fd;
	__u32	accept_flags;	/* for a listener: as for accept4() */
};

/* flexsc_arena_wait.flags: as a read under SA_RESTART, and not as a poll. */
#define FLEXSC_ARENA_WAIT_RESTARTS	(1U << 0)

/* Sleeps until the sequence is another, or one of the pollfds is ready. */
struct flexsc_arena_wait {
	__u32	sequence;
	__u32	flags;
	__s64	deadline_ns;	/* on CLOCK_MONOTONIC, or negative for none */
	__aligned_u64	sigmask;	/* as for ppoll(), or 0 */
	__aligned_u64	pollfds;	/* only read */
	__u32	nr_pollfds;
	__u32	reserved;	/* must be zero */
};

#define FLEXSC_SOCKETS_IOCTL	0xf5
/* Once, from a thread that has registered. The process then maps the file. */
#define FLEXSC_SOCKETS_SETUP	_IOWR(FLEXSC_SOCKETS_IOCTL, 0, struct flexsc_arena_params)
/* Runs until it is cancelled, or fails with ESTALE when its owner changes. */
#define FLEXSC_SOCKETS_PUMP	_IO(FLEXSC_SOCKETS_IOCTL, 1)
/* Returns the slot's number. */
#define FLEXSC_SOCKETS_EXPOSE	_IOW(FLEXSC_SOCKETS_IOCTL, 2, struct flexsc_expose)
/* Takes a slot's number. Its socket then has every unread and unsent byte. */
#define FLEXSC_SOCKETS_DETACH	_IO(FLEXSC_SOCKETS_IOCTL, 3)
#define FLEXSC_SOCKETS_KICK	_IO(FLEXSC_SOCKETS_IOCTL, 4)
/* Serves the dirty slots before it returns, and changes the sequence. */
#define FLEXSC_SOCKETS_SYNC	_IO(FLEXSC_SOCKETS_IOCTL, 5)
#define FLEXSC_SOCKETS_WAIT	_IOW(FLEXSC_SOCKETS_IOCTL, 6, struct flexsc_arena_wait)

#endif /* _UAPI_LINUX_FLEXSC_SOCKETS_H */
