/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_BUFFERS_H
#define _KERNEL_FLEXSC_BUFFERS_H

#include "call.h"

bool flexsc_pick_buffer(struct flexsc_call *call);

#endif
