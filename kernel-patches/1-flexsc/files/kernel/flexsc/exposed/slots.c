// SPDX-License-Identifier: GPL-2.0
/*
 * Slots: taking one for a file, accepting into them, and letting go.
 */
#include <linux/fdtable.h>
#include <linux/file.h>
#include <linux/poll.h>
#include <linux/eventpoll.h>
#include <net/sock.h>
#include <net/tcp_states.h>

#include "arena.h"

/* Rings start at different offsets, or all would share a few cache sets. */
#define FLEXSC_RING_STAGGER	(5 * SMP_CACHE_BYTES)

void flexsc_mark_ready(struct flexsc_exposed *slot)
{
	guard(spinlock_irqsave)(&slot->arena->lock);
	if (list_empty(&slot->link))
		list_add_tail(&slot->link, &slot->arena->ready);
}

static int flexsc_slot_woken(struct wait_queue_entry *wait, unsigned int mode,
			     int sync, void *key)
{
	struct flexsc_exposed *slot = container_of(wait, struct flexsc_exposed, wait);
	struct flexsc_arena *arena = slot->arena;

	/* Not through the pump, so that a thread sees what it has just caused. */
	if (slot->kind == FLEXSC_SLOT_WATCH) {
		WRITE_ONCE(slot->shared->stirred, 1);
		flexsc_announce(arena);
		return 0;
	}
	flexsc_mark_ready(slot);
	if (wq_has_sleeper(&arena->pump_queue))
		wake_up(&arena->pump_queue);
	return 0;
}

struct flexsc_slot_poll {
	struct poll_table_struct	table;
	struct flexsc_exposed		*slot;
};

/* TCP sockets and epolls have one wait queue, which lives as long as the file. */
static void flexsc_slot_queue(struct file *file, struct wait_queue_head *head,
			      struct poll_table_struct *table)
{
	struct flexsc_exposed *slot = container_of(table, struct flexsc_slot_poll, table)->slot;

	slot->head = head;
	init_waitqueue_func_entry(&slot->wait, flexsc_slot_woken);
	add_wait_queue(head, &slot->wait);
}

/* Returns NULL if the arena is full. */
static struct flexsc_exposed *flexsc_take_slot(struct flexsc_arena *arena, u8 kind,
					       struct file *file, int fd)
{
	struct flexsc_slot_poll poll;
	struct flexsc_exposed *slot;
	struct flexsc_slot *shared;
	u32 start;

	slot = list_first_entry_or_null(&arena->free, struct flexsc_exposed, link);
	if (!slot)
		return NULL;
	list_del_init(&slot->link);

	start = flexsc_slot_number(slot) * FLEXSC_RING_STAGGER;
	slot->kind = kind;
	slot->file = get_file(file);
	slot->fd = fd;
	slot->flags = 0;
	slot->shut_down = false;
	slot->rx_head = start;
	slot->rx_tail = start;
	slot->tx_head = start;

	shared = slot->shared;
	WRITE_ONCE(shared->rx_head, start);
	WRITE_ONCE(shared->rx_tail, start);
	WRITE_ONCE(shared->tx_head, start);
	WRITE_ONCE(shared->tx_tail, start);
	WRITE_ONCE(shared->requests, 0);
	WRITE_ONCE(shared->wants_room, 0);
	WRITE_ONCE(shared->flags, 0);
	WRITE_ONCE(shared->stirred, 1);

	poll.slot = slot;
	init_poll_funcptr(&poll.table, flexsc_slot_queue);
	vfs_poll(file, &poll.table);
	if (kind == FLEXSC_SLOT_CONNECTION)
		flexsc_count(sockets_exposed, 1);
	return slot;
}

/* A receive timeout bounds a listener's accept() too. */
static bool flexsc_listener_suits(struct file *file)
{
	struct socket *sock = sock_from_file(file);

	return sock && sk_is_tcp(sock->sk) &&
	       READ_ONCE(sock->sk->sk_state) == TCP_LISTEN &&
	       READ_ONCE(sock->sk->sk_rcvtimeo) == MAX_SCHEDULE_TIMEOUT;
}

long flexsc_expose(struct flexsc_arena *arena, const struct flexsc_expose *request)
{
	struct flexsc_exposed *slot;
	u8 kind;

	struct file *file __free(fput) = fget(request->fd);

	if (!file)
		return -EBADF;
	if (request->accept_flags & ~(SOCK_CLOEXEC | SOCK_NONBLOCK))
		return -EINVAL;

	if (file_is_epoll(file))
		kind = FLEXSC_SLOT_WATCH;
	else if (flexsc_listener_suits(file))
		kind = FLEXSC_SLOT_LISTENER;
	else if (flexsc_stream_suits(file))
		kind = FLEXSC_SLOT_CONNECTION;
	else
		return -EOPNOTSUPP;

	slot = flexsc_take_slot(arena, kind, file, request->fd);
	if (!slot)
		return -ENOSPC;
	slot->accept_flags = request->accept_flags;
	/* What has arrived already shows at once, as it would in the socket. */
	flexsc_serve(slot);
	return flexsc_slot_number(slot);
}

void flexsc_notify(struct flexsc_exposed *slot)
{
	struct flexsc_arena *arena = slot->arena;

	arena->unannounced = true;
	/* A full barrier. Pairs with the process's exchange, before it looks. */
	if (xchg(&slot->shared->notified, 1))
		return;
	WRITE_ONCE(arena->events[arena->event_tail++ & (arena->params.queue_size - 1)],
		   flexsc_slot_number(slot));
	/* Pairs with the process's acquire, before it reads the ring. */
	smp_store_release(&arena->control->event_tail, arena->event_tail);
}

void flexsc_raise(struct flexsc_exposed *slot, u32 flags)
{
	if (!(flags & ~slot->flags))
		return;
	slot->flags |= flags;
	/* After rx_tail, so that an end of file cannot overtake the data. */
	smp_store_release(&slot->shared->flags, slot->flags);
	flexsc_notify(slot);
}

static struct flexsc_accepted *flexsc_record(struct flexsc_exposed *listener, u32 position)
{
	u32 offset = position & (listener->arena->params.ring_bytes - 1);

	return (void *)flexsc_rx_ring(listener) + offset;
}

static int flexsc_accept_one(struct flexsc_exposed *listener)
{
	struct proto_accept_arg arg = { .flags = O_NONBLOCK };
	struct flexsc_accepted record = { .slot = FLEXSC_NO_SLOT };
	struct flexsc_exposed *slot = NULL;
	struct sockaddr_storage address;
	struct socket *sock;
	struct file *file;
	int length;

	record.fd = get_unused_fd_flags(listener->accept_flags);
	if (record.fd < 0)
		return record.fd;
	file = do_accept(listener->file, &arg, NULL, NULL, listener->accept_flags);
	if (IS_ERR(file)) {
		put_unused_fd(record.fd);
		return PTR_ERR(file);
	}

	/* As accept() does: 2 asks for the peer even if it has gone. */
	sock = sock_from_file(file);
	length = READ_ONCE(sock->ops)->getname(sock, (struct sockaddr *)&address, 2);
	record.address_length = clamp_t(int, length, 0, sizeof(record.address));
	memcpy(record.address, &address, record.address_length);

	if (flexsc_stream_suits(file))
		slot = flexsc_take_slot(listener->arena, FLEXSC_SLOT_CONNECTION, file, record.fd);
	fd_install(record.fd, file);
	if (slot) {
		record.slot = flexsc_slot_number(slot);
		flexsc_stream_serve(slot, 0);
	}

	*flexsc_record(listener, listener->rx_tail) = record;
	listener->rx_tail += sizeof(record);
	/* Pairs with the process's acquire, before it reads the record. */
	smp_store_release(&listener->shared->rx_tail, listener->rx_tail);
	flexsc_notify(listener);
	return 0;
}

static void flexsc_accept_ahead(struct flexsc_exposed *listener)
{
	const u32 limit = FLEXSC_ACCEPT_AHEAD * sizeof(struct flexsc_accepted);
	/* Pairs with the process's release, after it has read a record. */
	u32 head = smp_load_acquire(&listener->shared->rx_head);

	/* do_accept() builds the new socket before it looks at the queue. */
	while (!listener->flags && listener->rx_tail - head < limit &&
	       vfs_poll(listener->file, NULL)) {
		int error = flexsc_accept_one(listener);

		if (error == -EAGAIN)
			break;
		if (error)
			flexsc_raise(listener, FLEXSC_SLOT_HAND_OVER);
	}
}

/* The number may name another file by now, which must stay open. */
static void flexsc_close(int fd, struct file *file)
{
	struct file *found __free(fput) = current->files ? fget(fd) : NULL;

	if (found == file)
		close_fd(fd);
}

static void flexsc_let_go(struct flexsc_exposed *slot, u32 requests)
{
	struct flexsc_arena *arena = slot->arena;

	remove_wait_queue(slot->head, &slot->wait);
	scoped_guard(spinlock_irq, &arena->lock)
		list_del(&slot->link);
	if (slot->kind == FLEXSC_SLOT_CONNECTION)
		flexsc_stream_finish(slot, requests);

	WRITE_ONCE(slot->shared->generation, ++slot->generation);
	if (requests & FLEXSC_SLOT_CLOSE)
		flexsc_close(slot->fd, slot->file);
	fput(slot->file);
	slot->kind = FLEXSC_SLOT_FREE;
	/* At the front, where its rings may still be in the cache. */
	list_add(&slot->link, &arena->free);
}

static u32 flexsc_requests(struct flexsc_exposed *slot)
{
	/* Pairs with the process's release, which follows that of tx_tail. */
	return smp_load_acquire(&slot->shared->requests);
}

void flexsc_serve(struct flexsc_exposed *slot)
{
	u32 requests = flexsc_requests(slot);

	if (requests & FLEXSC_SLOT_CLOSE)
		flexsc_let_go(slot, requests);
	else if (slot->kind == FLEXSC_SLOT_CONNECTION)
		flexsc_stream_serve(slot, requests);
	else if (slot->kind == FLEXSC_SLOT_LISTENER && !(requests & FLEXSC_SLOT_STOP))
		flexsc_accept_ahead(slot);
}

void flexsc_detach(struct flexsc_exposed *slot)
{
	flexsc_let_go(slot, flexsc_requests(slot));
}

/* After an exec, nobody would know of these descriptors. */
static void flexsc_close_unclaimed(struct flexsc_exposed *listener)
{
	struct flexsc_arena *arena = listener->arena;
	u32 left = (listener->rx_tail - READ_ONCE(listener->shared->rx_head)) /
		   sizeof(struct flexsc_accepted);

	for (left = min(left, FLEXSC_ACCEPT_AHEAD); left; left--) {
		u32 position = listener->rx_tail - left * sizeof(struct flexsc_accepted);
		u32 number = READ_ONCE(flexsc_record(listener, position)->slot);

		if (number < arena->params.slots &&
		    arena->slots[number].kind == FLEXSC_SLOT_CONNECTION)
			flexsc_let_go(&arena->slots[number], FLEXSC_SLOT_CLOSE);
	}
}

void flexsc_detach_all(struct flexsc_arena *arena)
{
	for (u32 i = 0; i < arena->params.slots; i++)
		if (arena->slots[i].kind == FLEXSC_SLOT_LISTENER)
			flexsc_close_unclaimed(&arena->slots[i]);

	for (u32 i = 0; i < arena->params.slots; i++) {
		if (arena->slots[i].kind != FLEXSC_SLOT_FREE)
			flexsc_detach(&arena->slots[i]);
		cond_resched();
	}
}
