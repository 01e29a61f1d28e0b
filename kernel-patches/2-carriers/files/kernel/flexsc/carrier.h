/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_CARRIER_H
#define _KERNEL_FLEXSC_CARRIER_H

#include <linux/types.h>

struct vm_fault;

bool flexsc_signal_fault(const struct vm_fault *vmf);

#endif
