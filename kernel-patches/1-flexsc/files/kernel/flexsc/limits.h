/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_LIMITS_H
#define _KERNEL_FLEXSC_LIMITS_H

#include <linux/mutex.h>
#include <linux/types.h>

struct flexsc_account;
struct flexsc_ctx;

extern struct list_head flexsc_owners;
extern struct mutex flexsc_owners_lock;

int flexsc_may_register(void);
struct flexsc_account *flexsc_get_account(void);
void flexsc_put_account(struct flexsc_account *account);

/*
 * A mapping can outlive its registration, so a charge of pages pins the
 * account.
 */
bool flexsc_charge_pages(struct flexsc_account *account, unsigned int pages);
void flexsc_uncharge_pages(struct flexsc_account *account, unsigned int pages);

bool flexsc_charge_thread(struct flexsc_ctx *ctx);
void flexsc_uncharge_thread(struct flexsc_ctx *ctx);

#endif
