/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_POLL_H
#define _KERNEL_FLEXSC_POLL_H

#include <asm/unistd.h>

#include "call.h"

static inline bool flexsc_is_poll(const struct flexsc_call *call)
{
	return call->nr == __NR_poll || call->nr == __NR_epoll_wait ||
	       call->nr == __NR_epoll_pwait;
}

int flexsc_polled_fd(const struct flexsc_call *call);
bool flexsc_poll_can_park(const struct flexsc_call *call, struct file *file);
enum flexsc_step flexsc_poll_step(struct flexsc_call *call);

#endif
