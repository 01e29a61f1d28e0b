/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_PREFETCH_H
#define _KERNEL_FLEXSC_PREFETCH_H

#include "call.h"

struct flexsc_call *flexsc_prefetch(struct flexsc_call *call);

#endif
