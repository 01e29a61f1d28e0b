// SPDX-License-Identifier: GPL-2.0
/*
 * The shared memory: control block, rings and syscall pages.
 *
 * The kernel works through its own mapping, so nothing that user space does to
 * the other one can make it fault. An anonymous file owns the memory, which
 * thus outlives both the registration and the mapping.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/vmalloc.h>

#include "internal.h"

static_assert(sizeof(struct flexsc_entry) * FLEXSC_ENTRIES_PER_PAGE == PAGE_SIZE);

/* Maps the whole of @memory, which is from vmalloc. */
int flexsc_map_memory(struct vm_area_struct *vma, void *memory)
{
	struct vm_struct *area = find_vm_area(memory);
	unsigned long count = area->nr_pages;

	if (vma->vm_pgoff || vma_pages(vma) != count)
		return -EINVAL;
	vm_flags_set(vma, VM_DONTCOPY | VM_DONTEXPAND);
	return vm_insert_pages(vma, vma->vm_start, area->pages, &count);
}

static int flexsc_pages_mmap(struct file *file, struct vm_area_struct *vma)
{
	return flexsc_map_memory(vma, file->private_data);
}

static int flexsc_pages_release(struct inode *inode, struct file *file)
{
	vfree(file->private_data);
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

/* On failure the caller still has to drop ctx->pages, if it is set. */
int flexsc_map_pages(struct flexsc_ctx *ctx, struct flexsc_params *params)
{
	unsigned long address;
	struct file *file;
	void *memory;

	flexsc_lay_out(params, ctx->nr_entries);
	memory = __vmalloc(params->map_size, GFP_KERNEL_ACCOUNT | __GFP_ZERO |
					     __GFP_NOWARN);
	if (!memory)
		return -ENOMEM;
	file = anon_inode_getfile("[flexsc]", &flexsc_pages_fops, memory, O_RDWR);
	if (IS_ERR(file)) {
		vfree(memory);
		return PTR_ERR(file);
	}

	ctx->pages = file;
	ctx->control = memory;
	ctx->sq = memory + params->sq_offset;
	ctx->cq = memory + params->cq_offset;
	ctx->entries = memory + params->entries_offset;
	ctx->sq_size = params->sq_size;
	ctx->cq_size = params->cq_size;
	ctx->control->flags = FLEXSC_NEED_WAKEUP;

	address = vm_mmap(file, 0, params->map_size, PROT_READ | PROT_WRITE,
			  MAP_SHARED, 0);
	if (IS_ERR_VALUE(address))
		return address;
	params->map_addr = address;
	return 0;
}
