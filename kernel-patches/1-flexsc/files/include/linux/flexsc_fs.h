/* SPDX-License-Identifier: GPL-2.0 */
/* How the fast paths for files see through overlayfs. */
#ifndef _LINUX_FLEXSC_FS_H
#define _LINUX_FLEXSC_FS_H

#include <linux/types.h>

struct inode;
struct super_block;

/*
 * Returns the one inode in a layer that has both the data and the attributes of
 * @inode, or NULL if there is none or some layer is not listed. It may run under RCU.
 * overlayfs may be a module. It sets this as it loads, and so before it has any inode.
 */
extern const struct inode *(*flexsc_overlaid)(const struct inode *inode);

bool flexsc_fs_is_listed(const struct super_block *sb);

#endif
