// SPDX-License-Identifier: GPL-2.0
/*
 * The shared memory: control block, rings and syscall pages.
 *
 * The kernel works through its own mapping, so nothing that user space does to
 * the other one can make it fault.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "limits.h"
#include "pages.h"

static_assert(sizeof(struct flexsc_entry) * FLEXSC_ENTRIES_PER_PAGE == PAGE_SIZE);

struct flexsc_memory {
	void			*address;
	struct flexsc_account	*account;
	unsigned int		pages;
	/* The registration and the mapping. It is charged while either lasts. */
	refcount_t		users;
	/* The context and the mapping. Workers that are exiting still write to it. */
	refcount_t		refs;
};

void flexsc_end_use(struct flexsc_memory *memory)
{
	if (refcount_dec_and_test(&memory->users))
		flexsc_uncharge_pages(memory->account, memory->pages);
}

void flexsc_put_memory(struct flexsc_memory *memory)
{
	if (refcount_dec_and_test(&memory->refs)) {
		vfree(memory->address);
		kfree(memory);
	}
}

static int flexsc_pages_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct flexsc_memory *memory = file->private_data;
	struct vm_struct *area = find_vm_area(memory->address);
	unsigned long count = area->nr_pages;

	if (vma->vm_pgoff || vma_pages(vma) != count)
		return -EINVAL;
	vm_flags_set(vma, VM_DONTCOPY | VM_DONTEXPAND);
	return vm_insert_pages(vma, vma->vm_start, area->pages, &count);
}

static int flexsc_pages_release(struct inode *inode, struct file *file)
{
	flexsc_end_use(file->private_data);
	flexsc_put_memory(file->private_data);
	return 0;
}

static const struct file_operations flexsc_pages_fops = {
	.mmap		= flexsc_pages_mmap,
	.release	= flexsc_pages_release,
};

static void flexsc_lay_out(struct flexsc_params *params, u32 nr_entries)
{
	params->cq_size = roundup_pow_of_two(nr_entries);
	/* For each entry: a late cancellation, a new call, its cancellation. */
	params->sq_size = 4 * params->cq_size;

	params->sq_offset = sizeof(struct flexsc_control);
	params->cq_offset = params->sq_offset + params->sq_size * sizeof(u32);
	params->entries_offset = PAGE_ALIGN(params->cq_offset +
					    params->cq_size * sizeof(u32));
	params->map_size = params->entries_offset + params->pages * PAGE_SIZE;
}

static int flexsc_alloc_memory(struct flexsc_ctx *ctx, const struct flexsc_params *params)
{
	struct flexsc_memory *memory = kzalloc(sizeof(*memory), GFP_KERNEL_ACCOUNT);
	unsigned int pages = (params->map_size - params->entries_offset) / PAGE_SIZE;

	if (!memory)
		return -ENOMEM;
	if (!flexsc_charge_pages(ctx->account, pages)) {
		kfree(memory);
		return -EDQUOT;
	}
	memory->account = ctx->account;
	memory->pages = pages;
	refcount_set(&memory->users, 1);
	refcount_set(&memory->refs, 1);
	ctx->memory = memory;

	/* A program can do without FlexSC, and so should not be killed to make room for it. */
	memory->address = __vmalloc(params->map_size, GFP_KERNEL_ACCOUNT | __GFP_ZERO |
						      __GFP_NOWARN | __GFP_RETRY_MAYFAIL);
	return memory->address ? 0 : -ENOMEM;
}

static int flexsc_map_for_user(struct flexsc_memory *memory, struct flexsc_params *params)
{
	struct file *file = anon_inode_getfile("[flexsc]", &flexsc_pages_fops, memory, O_RDWR);
	unsigned long address;

	if (IS_ERR(file))
		return PTR_ERR(file);
	refcount_inc(&memory->users);
	refcount_inc(&memory->refs);

	address = vm_mmap(file, 0, params->map_size, PROT_READ | PROT_WRITE,
			  MAP_SHARED, 0);
	fput(file);
	if (IS_ERR_VALUE(address))
		return address;
	params->map_addr = address;
	return 0;
}

/* On failure the caller still has to release ctx->memory, if it is set. */
int flexsc_map_pages(struct flexsc_ctx *ctx, struct flexsc_params *params)
{
	void *start;
	int error;

	flexsc_lay_out(params, ctx->nr_entries);
	error = flexsc_alloc_memory(ctx, params);
	if (error)
		return error;

	start = ctx->memory->address;
	ctx->control = start;
	ctx->sq = start + params->sq_offset;
	ctx->cq = start + params->cq_offset;
	ctx->entries = start + params->entries_offset;
	ctx->sq_size = params->sq_size;
	ctx->cq_size = params->cq_size;
	ctx->control->flags = FLEXSC_NEED_WAKEUP;
	ctx->control->features = FLEXSC_FEATURE_CHAINS | FLEXSC_FEATURE_BUFFERS;
	return flexsc_map_for_user(ctx->memory, params);
}
