/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_IN_PLACE_H
#define _KERNEL_FLEXSC_IN_PLACE_H

#include "call.h"

enum flexsc_step flexsc_try_in_place(struct flexsc_call *call);
bool flexsc_waits_only_for_disk(const struct flexsc_call *call);
bool flexsc_fd_table_has_room(void);

#endif
