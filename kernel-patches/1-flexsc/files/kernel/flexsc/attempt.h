/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_ATTEMPT_H
#define _KERNEL_FLEXSC_ATTEMPT_H

#include "call.h"

enum flexsc_step flexsc_attempt(struct flexsc_call *call, bool may_pause);
long flexsc_finish_blocking(struct flexsc_call *call);
void flexsc_let_go(struct flexsc_call *call);

#endif
