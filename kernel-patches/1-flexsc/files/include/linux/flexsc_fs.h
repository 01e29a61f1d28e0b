/* SPDX-License-Identifier: GPL-2.0 */
/* How the fast paths for files see through overlayfs. */
#ifndef _LINUX_FLEXSC_FS_H
#define _LINUX_FLEXSC_FS_H

#include <linux/types.h>

struct inode;
struct super_block;

/*
 * Returns the inode in one layer that has both the data and the attributes of the
 * overlay @inode. Returns NULL if there is none, or if a layer fails
 * flexsc_fs_is_listed(). It may be called under RCU.
 *
 * This is a pointer because overlayfs may be a module. overlayfs sets it as it loads,
 * before any overlay inode exists.
 */
extern const struct inode *(*flexsc_overlaid)(const struct inode *inode);

bool flexsc_fs_is_listed(const struct super_block *sb);

#endif
