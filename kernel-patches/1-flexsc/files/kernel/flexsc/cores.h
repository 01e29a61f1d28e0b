/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_CORES_H
#define _KERNEL_FLEXSC_CORES_H

#include "context.h"

struct flexsc_core *flexsc_dispatch(struct flexsc_ctx *ctx);
void flexsc_release_core(struct flexsc_worker *worker, u8 new_state);
void flexsc_add_idle(struct flexsc_worker *worker);
void flexsc_retire(struct flexsc_worker *worker);
void flexsc_reap_idle(struct work_struct *work);

#endif
