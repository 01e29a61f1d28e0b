/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _ASM_X86_TESTBED_H
#define _ASM_X86_TESTBED_H

#ifdef CONFIG_FLEXSC_TESTBED

#include <linux/nospec.h>
#include <linux/percpu.h>
#include <linux/sched.h>
#include <asm/unistd.h>

DECLARE_PER_CPU(unsigned long [NR_syscalls], testbed_traps);

static __always_inline void testbed_count_trap(unsigned int nr)
{
	if (current->count_traps && nr < NR_syscalls)
		this_cpu_inc(testbed_traps[array_index_nospec(nr, NR_syscalls)]);
}

#else

static __always_inline void testbed_count_trap(unsigned int nr)
{
}

#endif
#endif /* _ASM_X86_TESTBED_H */
