// SPDX-License-Identifier: GPL-2.0
/*
 * The shared memory: control block, rings and syscall pages.
 *
 * The kernel works through its own mapping, so nothing that user space does to the
 * user mapping can make the kernel fault.
 *
 * A registration grows by getting a larger area. That area has new rings, but reuses
 * the pages of the control block and of the existing entries, so nothing that is in
 * use moves.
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
	/*
	 * The area that this one replaced, or NULL. It is kept because ctx->control
	 * always points into the first area.
	 */
	struct flexsc_memory	*smaller;
	unsigned int		pages;		/* pages charged beyond those of @smaller */
	/*
	 * Held by the registration, the user mapping and the next larger area. The
	 * last put uncharges @pages.
	 */
	refcount_t		users;
	/*
	 * Held by the context, the user mapping and the next larger area. The last
	 * put frees the area, to which exiting workers can still write after the
	 * registration has ended.
	 */
	refcount_t		refs;
};

void flexsc_end_use(struct flexsc_memory *memory)
{
	for (; memory && refcount_dec_and_test(&memory->users); memory = memory->smaller)
		flexsc_uncharge_pages(memory->account, memory->pages);
}

void flexsc_put_memory(struct flexsc_memory *memory)
{
	while (memory && refcount_dec_and_test(&memory->refs)) {
		struct flexsc_memory *smaller = memory->smaller;

		vfree(memory->address);
		kfree(memory);
		memory = smaller;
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
	/*
	 * Each entry can need three slots at once: a late cancellation of its last
	 * call, a new call, and the cancellation of that.
	 */
	params->sq_size = 4 * params->cq_size;

	params->sq_offset = PAGE_ALIGN(sizeof(struct flexsc_control));
	params->cq_offset = params->sq_offset + params->sq_size * sizeof(u32);
	params->entries_offset = PAGE_ALIGN(params->cq_offset +
					    params->cq_size * sizeof(u32));
	params->map_size = params->entries_offset + params->pages * PAGE_SIZE;
}

/* A program can do without FlexSC, and so should not be killed to make room for it. */
#define FLEXSC_GFP	(GFP_KERNEL_ACCOUNT | __GFP_NOWARN | __GFP_RETRY_MAYFAIL)

/* Returns a reference to the page for @offset of a new area. */
static struct page *flexsc_page_for(const struct flexsc_ctx *ctx,
				    const struct flexsc_params *params, u32 offset)
{
	u32 index = (offset - params->entries_offset) / sizeof(*ctx->entries);
	struct page *page;

	if (ctx->memory && !offset)
		page = vmalloc_to_page(ctx->control);
	else if (ctx->memory && offset >= params->entries_offset && index < ctx->nr_entries)
		page = vmalloc_to_page(&ctx->entries[index]);
	else
		return alloc_page(FLEXSC_GFP | __GFP_ZERO);
	get_page(page);
	return page;
}

static void *flexsc_map_for_kernel(const struct flexsc_ctx *ctx,
				   const struct flexsc_params *params)
{
	u32 count = params->map_size / PAGE_SIZE, got;
	struct page **pages = kvmalloc_array(count, sizeof(*pages), FLEXSC_GFP);
	void *address = NULL;

	if (!pages)
		return NULL;
	for (got = 0; got < count; got++) {
		pages[got] = flexsc_page_for(ctx, params, got * PAGE_SIZE);
		if (!pages[got])
			break;
	}
	if (got == count)
		address = vmap(pages, count, VM_MAP | VM_MAP_PUT_PAGES, PAGE_KERNEL);
	if (!address) {
		release_pages(pages, got);
		kvfree(pages);
	}
	return address;
}

static struct flexsc_memory *flexsc_new_memory(struct flexsc_ctx *ctx,
					       const struct flexsc_params *params)
{
	struct flexsc_memory *memory = kzalloc(sizeof(*memory), GFP_KERNEL_ACCOUNT);

	if (!memory)
		return ERR_PTR(-ENOMEM);
	memory->pages = (params->map_size - params->entries_offset) / PAGE_SIZE;
	if (ctx->memory)
		memory->pages -= ctx->nr_entries / FLEXSC_ENTRIES_PER_PAGE;
	if (!flexsc_charge_pages(ctx->account, memory->pages)) {
		kfree(memory);
		return ERR_PTR(-EDQUOT);
	}
	memory->account = ctx->account;
	refcount_set(&memory->users, 1);
	refcount_set(&memory->refs, 1);
	memory->smaller = ctx->memory;
	if (memory->smaller) {
		refcount_inc(&memory->smaller->users);
		refcount_inc(&memory->smaller->refs);
	}
	return memory;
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

/*
 * Allocates an area, and maps it for the kernel and for user space. The caller either
 * passes it to flexsc_use_memory(), or releases it with both flexsc_end_use() and
 * flexsc_put_memory().
 */
struct flexsc_memory *flexsc_map_pages(struct flexsc_ctx *ctx, struct flexsc_params *params)
{
	struct flexsc_memory *memory;
	int error;

	flexsc_lay_out(params, params->pages * FLEXSC_ENTRIES_PER_PAGE);
	memory = flexsc_new_memory(ctx, params);
	if (IS_ERR(memory))
		return memory;
	memory->address = flexsc_map_for_kernel(ctx, params);
	error = memory->address ? flexsc_map_for_user(memory, params) : -ENOMEM;
	if (!error)
		return memory;
	flexsc_end_use(memory);
	flexsc_put_memory(memory);
	return ERR_PTR(error);
}

/*
 * Copies a ring, from position @first on, into a larger one. Every word keeps its
 * position, so the head and the tail stay valid.
 */
static void flexsc_copy_ring(u32 *to, u32 to_size, const u32 *from, u32 from_size, u32 first)
{
	for (u32 at = first; at != first + from_size; at++)
		to[at & (to_size - 1)] = READ_ONCE(from[at & (from_size - 1)]);
}

void flexsc_use_memory(struct flexsc_ctx *ctx, struct flexsc_memory *memory,
		       const struct flexsc_params *params)
{
	u32 *sq = memory->address + params->sq_offset;
	u32 *cq = memory->address + params->cq_offset;

	scoped_guard(spinlock_irq, &ctx->lock) {
		flexsc_copy_ring(sq, params->sq_size, ctx->sq, ctx->sq_size, ctx->sq_head);
		flexsc_copy_ring(cq, params->cq_size, ctx->cq, ctx->cq_size,
				 ctx->cq_tail - ctx->cq_size);
		ctx->sq = sq;
		ctx->cq = cq;
		ctx->sq_size = params->sq_size;
		ctx->cq_size = params->cq_size;
		ctx->entries = memory->address + params->entries_offset;
		ctx->nr_entries = params->pages * FLEXSC_ENTRIES_PER_PAGE;
	}
	ctx->memory = memory;

	if (memory->smaller) {
		flexsc_end_use(memory->smaller);
		flexsc_put_memory(memory->smaller);
	} else {
		ctx->control = memory->address;
		ctx->control->flags = FLEXSC_NEED_WAKEUP;
		ctx->control->features = FLEXSC_FEATURE_CHAINS | FLEXSC_FEATURE_BUFFERS;
	}
}

/*
 * Allocates the calls for the first @pages syscall pages. Each page has an array of
 * its own, so that growing never moves a call that is in flight.
 */
int flexsc_alloc_calls(struct flexsc_ctx *ctx, u32 pages)
{
	if (!ctx->calls)
		ctx->calls = kvcalloc(FLEXSC_MAX_PAGES, sizeof(*ctx->calls), FLEXSC_GFP);
	if (!ctx->calls)
		return -ENOMEM;

	for (u32 page = 0; page < pages; page++) {
		struct flexsc_call *calls;

		if (ctx->calls[page])
			continue;
		calls = kvcalloc(FLEXSC_ENTRIES_PER_PAGE, sizeof(*calls), FLEXSC_GFP);
		if (!calls)
			return -ENOMEM;
		for (u32 i = 0; i < FLEXSC_ENTRIES_PER_PAGE; i++) {
			calls[i].ctx = ctx;
			calls[i].index = page * FLEXSC_ENTRIES_PER_PAGE + i;
		}
		ctx->calls[page] = calls;
	}
	return 0;
}

void flexsc_free_calls(struct flexsc_ctx *ctx, u32 first_page)
{
	for (u32 page = first_page; ctx->calls && page < FLEXSC_MAX_PAGES; page++) {
		kvfree(ctx->calls[page]);
		ctx->calls[page] = NULL;
	}
}
