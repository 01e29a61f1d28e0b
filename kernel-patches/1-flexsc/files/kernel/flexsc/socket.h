/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_SOCKET_H
#define _KERNEL_FLEXSC_SOCKET_H

#include "call.h"

bool flexsc_is_plain_socket(struct file *file);
bool flexsc_socket_can_park(const struct flexsc_call *call, struct file *file);
bool flexsc_socket_may_wait(const struct flexsc_call *call, const struct file *file);
long flexsc_socket_call(struct flexsc_call *call, bool dont_wait);
enum flexsc_step flexsc_socket_step(struct flexsc_call *call, bool may_pause);

#endif
