/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_PARK_H
#define _KERNEL_FLEXSC_PARK_H

#include "call.h"

enum flexsc_step flexsc_await(struct flexsc_call *call, __poll_t events);
void flexsc_disarm(struct flexsc_call *call);
void flexsc_park(struct flexsc_call *call);
void flexsc_unpark(struct flexsc_call *call);

#endif
