// SPDX-License-Identifier: MIT
#include "tasks.h"

#include <linux/futex.h>
#include <sched.h>

#include "raw.h"

/* Defined in traps.S. */
#pragma GCC visibility push(hidden)
long flexsc__clone(unsigned long flags, void *stack, int *tid, int *alive, void (*run)(void *),
                   void *data);
extern const char flexsc__window_start[], flexsc__window_end[], flexsc__window_closed[];
#pragma GCC visibility pop

uint64_t flexsc__set_mask(uint64_t mask)
{
    uint64_t old;

    RAW(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &old, sizeof(mask));
    return old;
}

int flexsc__start_task(struct flexsc__task *task, void *stack_top, void (*run)(void *), void *data)
{
    const unsigned long flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                                CLONE_SYSVSEM | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    uint64_t mask = flexsc__set_mask(UINT64_MAX);

    task->alive = 1;
    long tid = flexsc__clone(flags, stack_top, &task->tid, &task->alive, run, data);

    if (tid < 0)
        task->alive = 0;
    flexsc__set_mask(mask);
    return tid < 0 ? (int)tid : 0;
}

/* CLONE_CHILD_CLEARTID wakes a shared futex, so this wait cannot be a private one. */
void flexsc__await_task(struct flexsc__task *task)
{
    while (__atomic_load_n(&task->alive, __ATOMIC_ACQUIRE))
        RAW(SYS_futex, &task->alive, FUTEX_WAIT, 1, NULL);
}

/*
 * The window is the code of flexsc__make_breakable() from its test of `stop` to its `syscall`.
 * Linux moves a call that it will restart back to the `syscall`, and so inside the window.
 */
void flexsc__break_call(ucontext_t *context)
{
    greg_t *ip = &context->uc_mcontext.gregs[REG_RIP];

    if (*ip >= (greg_t)flexsc__window_start && *ip < (greg_t)flexsc__window_end)
        *ip = (greg_t)flexsc__window_closed;
}
