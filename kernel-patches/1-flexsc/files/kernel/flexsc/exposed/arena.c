// SPDX-License-Identifier: GPL-2.0
/*
 * The device. Each open file is an arena, which serves one address space.
 */
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/nospec.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "arena.h"

static_assert(FLEXSC_ACCEPT_AHEAD * sizeof(struct flexsc_accepted) <= FLEXSC_MIN_RING_BYTES);

static int flexsc_arena_lay_out(struct flexsc_arena_params *params)
{
	u64 size;

	if (!params->slots || params->slots > FLEXSC_MAX_SLOTS || params->flags ||
	    !is_power_of_2(params->ring_bytes) ||
	    params->ring_bytes < FLEXSC_MIN_RING_BYTES ||
	    params->ring_bytes > FLEXSC_MAX_RING_BYTES ||
	    params->spin_us > FLEXSC_MAX_SPIN_US)
		return -EINVAL;

	params->queue_size = roundup_pow_of_two(params->slots);
	params->dirty_offset = sizeof(struct flexsc_arena_control);
	size = ALIGN(params->queue_size * sizeof(u32), SMP_CACHE_BYTES);
	params->events_offset = params->dirty_offset + size;
	params->slots_offset = params->events_offset + size;
	params->rings_offset = PAGE_ALIGN(params->slots_offset +
					  params->slots * sizeof(struct flexsc_slot));

	size = params->rings_offset + 2ULL * params->slots * params->ring_bytes;
	params->map_size = size;
	return size > INT_MAX ? -EDQUOT : 0;
}

static void flexsc_arena_fill(struct flexsc_arena *arena, void *memory)
{
	struct flexsc_slot *shared = memory + arena->params.slots_offset;
	struct flexsc_arena_control *control = memory;

	arena->dirty = memory + arena->params.dirty_offset;
	arena->events = memory + arena->params.events_offset;
	arena->rings = memory + arena->params.rings_offset;
	for (u32 i = 0; i < arena->params.slots; i++) {
		arena->slots[i].arena = arena;
		arena->slots[i].shared = &shared[i];
		list_add_tail(&arena->slots[i].link, &arena->free);
	}
	arena->mm = current->mm;
	mmgrab(arena->mm);
	control->flags = FLEXSC_PUMP_GONE;
	/* Pairs with flexsc_own_arena(). */
	smp_store_release(&arena->control, control);
}

static long flexsc_arena_set_up(struct flexsc_arena *arena, void __user *user_params)
{
	const gfp_t gfp = GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN;
	struct flexsc_arena_params params;
	void *memory;
	int error;

	if (!current->flexsc)
		return -ENXIO;
	if (!flexsc_rings_allowed())
		return -EPERM;
	if (copy_from_user(&params, user_params, sizeof(params)))
		return -EFAULT;
	error = flexsc_arena_lay_out(&params);
	if (error)
		return error;
	if (copy_to_user(user_params, &params, sizeof(params)))
		return -EFAULT;

	guard(mutex)(&arena->mutex);
	if (arena->control)
		return -EBUSY;
	arena->account = flexsc_charge_arena(current->flexsc, params.map_size);
	if (!arena->account)
		return -EDQUOT;

	arena->params = params;
	arena->slots = kvcalloc(params.slots, sizeof(*arena->slots), gfp);
	memory = arena->slots ? __vmalloc(params.map_size, gfp) : NULL;
	if (!memory) {
		kvfree(arena->slots);
		flexsc_uncharge_arena(arena->account, params.map_size);
		return -ENOMEM;
	}
	flexsc_arena_fill(arena, memory);
	return 0;
}

/* A process that was handed the descriptor has no claim to the sockets. */
static int flexsc_own_arena(struct flexsc_arena *arena)
{
	/* Pairs with flexsc_arena_fill(). */
	if (!smp_load_acquire(&arena->control))
		return -ENXIO;
	return arena->mm == current->mm ? 0 : -EPERM;
}

static long flexsc_arena_expose(struct flexsc_arena *arena, const void __user *from)
{
	struct flexsc_expose request;

	if (copy_from_user(&request, from, sizeof(request)))
		return -EFAULT;
	if (!flexsc_rings_allowed())
		return -EPERM;
	guard(mutex)(&arena->mutex);
	return flexsc_expose(arena, &request);
}

static long flexsc_arena_detach(struct flexsc_arena *arena, unsigned long number)
{
	struct flexsc_exposed *slot;

	if (number >= arena->params.slots)
		return -EINVAL;
	slot = &arena->slots[array_index_nospec(number, arena->params.slots)];

	guard(mutex)(&arena->mutex);
	if (slot->kind == FLEXSC_SLOT_FREE)
		return -ENOENT;
	if (slot->kind == FLEXSC_SLOT_CONNECTION)
		flexsc_count(sockets_detached, 1);
	flexsc_detach(slot);
	/* Another thread may be waiting for this socket's rings. */
	flexsc_announce(arena);
	return 0;
}

static long flexsc_arena_ioctl(struct file *file, unsigned int command, unsigned long arg)
{
	struct flexsc_arena *arena = file->private_data;
	int error;

	if (command == FLEXSC_SOCKETS_SETUP)
		return flexsc_arena_set_up(arena, (void __user *)arg);
	error = flexsc_own_arena(arena);
	if (error)
		return error;

	switch (command) {
	case FLEXSC_SOCKETS_PUMP:
		return flexsc_pump(arena);
	case FLEXSC_SOCKETS_EXPOSE:
		return flexsc_arena_expose(arena, (void __user *)arg);
	case FLEXSC_SOCKETS_DETACH:
		return flexsc_arena_detach(arena, arg);
	case FLEXSC_SOCKETS_KICK:
		wake_up(&arena->pump_queue);
		return 0;
	case FLEXSC_SOCKETS_SYNC:
		if (!flexsc_rings_allowed())
			return -EPERM;
		flexsc_serve_round(arena);
		flexsc_announce(arena);
		return 0;
	case FLEXSC_SOCKETS_WAIT:
		return flexsc_arena_wait(arena, (void __user *)arg);
	}
	return -ENOTTY;
}

static int flexsc_arena_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct flexsc_arena *arena = file->private_data;

	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	return flexsc_own_arena(arena) ?: flexsc_map_memory(vma, arena->control);
}

static int flexsc_arena_open(struct inode *inode, struct file *file)
{
	struct flexsc_arena *arena = kzalloc(sizeof(*arena), GFP_KERNEL_ACCOUNT);

	if (!arena)
		return -ENOMEM;
	mutex_init(&arena->mutex);
	spin_lock_init(&arena->lock);
	INIT_LIST_HEAD(&arena->free);
	INIT_LIST_HEAD(&arena->ready);
	init_waitqueue_head(&arena->pump_queue);
	init_waitqueue_head(&arena->sleepers);
	file->private_data = arena;
	return nonseekable_open(inode, file);
}

/* The slots hold their sockets open, so this comes before any FIN at exit. */
static int flexsc_arena_release(struct inode *inode, struct file *file)
{
	struct flexsc_arena *arena = file->private_data;

	if (arena->control) {
		scoped_guard(mutex, &arena->mutex)
			flexsc_detach_all(arena);
		flexsc_uncharge_arena(arena->account, arena->params.map_size);
		mmdrop(arena->mm);
		kvfree(arena->slots);
		vfree(arena->control);
	}
	kfree(arena);
	return 0;
}

static const struct file_operations flexsc_arena_fops = {
	.open		= flexsc_arena_open,
	.release	= flexsc_arena_release,
	.mmap		= flexsc_arena_mmap,
	.unlocked_ioctl	= flexsc_arena_ioctl,
};

static struct miscdevice flexsc_arena_device = {
	.minor	= MISC_DYNAMIC_MINOR,
	.name	= "flexsc-sockets",
	.fops	= &flexsc_arena_fops,
	/* The set-up needs a registration, so kernel.flexsc_disabled applies. */
	.mode	= 0666,
};
builtin_misc_device(flexsc_arena_device);
