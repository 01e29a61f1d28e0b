/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_CARRIER_H
#define _KERNEL_FLEXSC_CARRIER_H

#include <linux/types.h>

struct flexsc_call;
struct vm_fault;

bool flexsc_signal_fault(const struct vm_fault *vmf);
bool flexsc_needs_own_thread(struct flexsc_call *call);
bool flexsc_call_is_idle(const struct flexsc_call *call);
long flexsc_compare_with(pid_t tid);
long flexsc_set_notice(u32 unused, void __user *notice);

#endif
