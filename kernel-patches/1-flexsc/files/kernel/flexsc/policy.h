/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_POLICY_H
#define _KERNEL_FLEXSC_POLICY_H

#include <linux/bits.h>
#include <linux/compiler.h>
#include <linux/types.h>

#define FLEXSC_ALLOWED	BIT(0)
#define FLEXSC_WAITS	BIT(1)	/* may sleep until another call runs */
#define FLEXSC_PARKS	BIT(2)	/* may wait without a thread */
#define FLEXSC_TRIED	BIT(3)	/* the owner tries it first */
#define FLEXSC_INSTANT	BIT(4)	/* and always succeeds in that */
#define FLEXSC_BY_ARGS	BIT(5)	/* some arguments are refused */
#define FLEXSC_NR_POLICIES	512

extern const u8 flexsc_policies[FLEXSC_NR_POLICIES];
bool flexsc_refused_by_args(u32 nr, const u64 *args);

static inline u8 flexsc_policy_of(u32 nr)
{
	if (unlikely(nr >= FLEXSC_NR_POLICIES))
		return 0;
	/* The mask also bounds a speculative load. */
	OPTIMIZER_HIDE_VAR(nr);
	return flexsc_policies[nr & (FLEXSC_NR_POLICIES - 1)];
}

/* Returns 0 if the call has to trap, as any number that is not listed does. */
static inline u8 flexsc_policy(u32 nr, const u64 *args)
{
	u8 policy = flexsc_policy_of(nr);

	if (unlikely(policy & FLEXSC_BY_ARGS) && flexsc_refused_by_args(nr, args))
		return 0;
	return policy;
}

#endif
