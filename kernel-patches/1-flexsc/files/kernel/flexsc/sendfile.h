/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_SENDFILE_H
#define _KERNEL_FLEXSC_SENDFILE_H

#include "call.h"

struct msghdr;

bool flexsc_sendfile_start(struct flexsc_call *call, struct file *out);
enum flexsc_step flexsc_sendfile_step(struct flexsc_call *call, bool may_pause);
long flexsc_sendfile_blocking(struct flexsc_call *call);
bool flexsc_fuse(struct flexsc_call *call, struct msghdr *header, long *sent);

#endif
