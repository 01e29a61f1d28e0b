// SPDX-License-Identifier: GPL-2.0
/*
 * Creating and growing a registration with flexsc_register(), and ending it on
 * request, at exit or at exec.
 */
#include <linux/cpuset.h>
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/syscalls.h>
#include <asm/pkru.h>

#include "cores.h"
#include "execute.h"
#include "limits.h"
#include "pages.h"
#include "park.h"
#include "watch.h"
#include "worker.h"

#define FLEXSC_REGISTER_FLAGS	FLEXSC_REGISTER_NO_PARKING

void flexsc_put_ctx(struct flexsc_ctx *ctx)
{
	if (!refcount_dec_and_test(&ctx->refs))
		return;

	if (ctx->account)
		flexsc_put_account(ctx->account);
	if (ctx->memory)
		flexsc_put_memory(ctx->memory);
	put_task_struct(ctx->owner);
	flexsc_free_calls(ctx, 0);
	kvfree(ctx->calls);
	kfree(ctx);
}

static struct flexsc_ctx *flexsc_new_ctx(const struct flexsc_params *params)
{
	unsigned int nr_cores = params->nr_cores ?: 1;
	struct flexsc_ctx *ctx;

	ctx = kzalloc(struct_size(ctx, cores, nr_cores), GFP_KERNEL_ACCOUNT);
	if (!ctx)
		return NULL;

	ctx->owner = get_task_struct(current);
	ctx->nr_entries = params->pages * FLEXSC_ENTRIES_PER_PAGE;
	ctx->remote = params->nr_cores;
	ctx->fast_paths = !(params->flags & FLEXSC_REGISTER_NO_PARKING);
	ctx->spin_ns = ctx->remote ? params->spin_us * NSEC_PER_USEC : 0;
	ctx->pkru = read_pkru();
	ctx->nr_cores = nr_cores;
	refcount_set(&ctx->refs, 1);
	spin_lock_init(&ctx->lock);
	flexsc_sleeper_init(&ctx->sleeper, current);
	INIT_DELAYED_WORK(&ctx->reaper, flexsc_reap_idle);
	INIT_LIST_HEAD(&ctx->for_workers.calls);
	INIT_LIST_HEAD(&ctx->for_owner.calls);
	INIT_LIST_HEAD(&ctx->workers);
	for (unsigned int i = 0; i < nr_cores; i++)
		INIT_LIST_HEAD(&ctx->cores[i].idle);
	return ctx;
}

static int flexsc_copy_cores(struct flexsc_ctx *ctx,
			     const struct flexsc_params *params)
{
	const u32 __user *cpus = u64_to_user_ptr(params->cores);
	cpumask_var_t unused;
	int error = 0;

	if (!alloc_cpumask_var(&unused, GFP_KERNEL))
		return -ENOMEM;
	cpuset_cpus_allowed(current, unused);
	cpumask_and(unused, unused, cpu_active_mask);

	for (u32 i = 0; i < params->nr_cores && !error; i++) {
		u32 cpu;

		if (get_user(cpu, &cpus[i]))
			error = -EFAULT;
		else if (cpu >= nr_cpu_ids || !cpumask_test_and_clear_cpu(cpu, unused))
			error = -EINVAL;
		ctx->cores[i].cpu = cpu;
	}
	free_cpumask_var(unused);
	return error;
}

static int flexsc_copy_params(struct flexsc_params *params,
			      const void __user *from, size_t size)
{
	int error;

	if (size < offsetofend(struct flexsc_params, reserved))
		return -EINVAL;
	if (size > PAGE_SIZE)
		return -E2BIG;
	error = copy_struct_from_user(params, sizeof(*params), from, size);
	if (error)
		return error;

	if ((params->flags & ~FLEXSC_REGISTER_FLAGS) && params->flags != FLEXSC_REGISTER_GROW)
		return -EINVAL;
	if (params->reserved || !params->pages || params->pages > FLEXSC_MAX_PAGES ||
	    params->spin_us > FLEXSC_MAX_SPIN_US || params->nr_cores > nr_cpu_ids)
		return -EINVAL;
	return 0;
}

/*
 * Gives a registration more syscall pages, while its calls in flight go on. A
 * failure leaves the registration as it was.
 */
static int flexsc_grow(struct flexsc_ctx *ctx, struct flexsc_params *params,
		       void __user *user_params)
{
	struct flexsc_memory *memory;
	int error;

	if (!ctx)
		return -ENXIO;
	/*
	 * Every old pair of rings is kept until the registration ends.
	 * Requiring a quarter more entries each time bounds their number.
	 */
	if (params->pages * FLEXSC_ENTRIES_PER_PAGE < ctx->nr_entries + ctx->nr_entries / 4 ||
	    params->nr_cores || params->spin_us)
		return -EINVAL;
	memory = flexsc_map_pages(ctx, params);
	if (IS_ERR(memory))
		return PTR_ERR(memory);

	error = flexsc_alloc_calls(ctx, params->pages);
	if (!error && copy_to_user(user_params, params, sizeof(*params)))
		error = -EFAULT;
	if (error) {
		flexsc_free_calls(ctx, ctx->nr_entries / FLEXSC_ENTRIES_PER_PAGE);
		vm_munmap(params->map_addr, params->map_size);
		flexsc_end_use(memory);
		flexsc_put_memory(memory);
		return error;
	}
	flexsc_use_memory(ctx, memory, params);
	return 0;
}

static int flexsc_set_up(struct flexsc_ctx *ctx, struct flexsc_params *params,
			 void __user *user_params)
{
	struct flexsc_memory *memory;
	int error;

	ctx->account = flexsc_get_account();
	if (!ctx->account)
		return -ENOMEM;
	memory = flexsc_map_pages(ctx, params);
	if (IS_ERR(memory))
		return PTR_ERR(memory);
	flexsc_use_memory(ctx, memory, params);

	error = flexsc_alloc_calls(ctx, params->pages);
	if (!error && copy_to_user(user_params, params, sizeof(*params)))
		error = -EFAULT;
	if (error)
		vm_munmap(params->map_addr, params->map_size);
	return error;
}

static void flexsc_set_ctx(struct flexsc_ctx *ctx)
{
	/* flexsc_wake_owner() reads the pointer from another thread, under this lock. */
	guard(task_lock)(current);
	current->flexsc = ctx;
}

static long flexsc_register(void __user *user_params, size_t size)
{
	struct flexsc_params params;
	struct flexsc_ctx *ctx;
	int error;

	error = flexsc_may_register() ?: flexsc_copy_params(&params, user_params, size);
	if (error)
		return error;
	if (params.flags == FLEXSC_REGISTER_GROW)
		return flexsc_grow(current->flexsc, &params, user_params);
	if (current->flexsc)
		return -EBUSY;

	ctx = flexsc_new_ctx(&params);
	if (!ctx)
		return -ENOMEM;
	error = flexsc_copy_cores(ctx, &params) ?: flexsc_set_up(ctx, &params, user_params);
	if (error) {
		if (ctx->memory)
			flexsc_end_use(ctx->memory);
		flexsc_put_ctx(ctx);
		return error;
	}

	flexsc_set_ctx(ctx);
	guard(mutex)(&flexsc_owners_lock);
	list_add_tail(&ctx->link, &flexsc_owners);
	return 0;
}

static void flexsc_stop_workers(struct flexsc_ctx *ctx, long exit_code)
{
	struct flexsc_worker *worker;

	guard(spinlock_irq)(&ctx->lock);
	WRITE_ONCE(ctx->dying, true);
	ctx->exit_code = exit_code;
	list_for_each_entry(worker, &ctx->workers, link) {
		if (worker->state == FLEXSC_WORKER_IDLE)
			flexsc_retire(worker);
		else
			set_notify_signal(worker->task);
	}

	/*
	 * Wait until no worker can touch user memory. Otherwise a late read()
	 * could overwrite memory that is in use again, such as a stack.
	 */
	while (ctx->nr_busy) {
		__set_current_state(TASK_UNINTERRUPTIBLE);
		spin_unlock_irq(&ctx->lock);
		schedule();
		spin_lock_irq(&ctx->lock);
	}
}

static void flexsc_unpark_all(struct flexsc_ctx *ctx)
{
	for (u32 i = 0; i < ctx->nr_entries && READ_ONCE(ctx->nr_parked); i++) {
		guard(spinlock_irq)(&ctx->lock);
		if (flexsc_call_at(ctx, i)->state == FLEXSC_CALL_PARKED)
			flexsc_unpark(flexsc_call_at(ctx, i));
	}
}

/*
 * Cancels every call, and returns once none can touch user memory. The workers
 * exit in their own time. The mapping stays, with the last results in it.
 */
void flexsc_unregister(long exit_code)
{
	struct flexsc_ctx *ctx = current->flexsc;

	flexsc_set_ctx(NULL);
	flexsc_close_watch(ctx);
	flexsc_stop_workers(ctx, exit_code);
	flexsc_unpark_all(ctx);
	flexsc_abandon(ctx);

	cancel_delayed_work_sync(&ctx->reaper);
	scoped_guard(mutex, &flexsc_owners_lock)
		list_del(&ctx->link);
	flexsc_end_use(ctx->memory);
	flexsc_put_ctx(ctx);
}

SYSCALL_DEFINE2(flexsc_register, struct flexsc_params __user *, params,
		size_t, size)
{
	if (params || size)
		return flexsc_register(params, size);

	if (!current->flexsc)
		return -ENXIO;
	flexsc_unregister(0);
	return 0;
}
