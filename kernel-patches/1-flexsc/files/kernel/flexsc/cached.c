// SPDX-License-Identifier: GPL-2.0
/*
 * Files that can be used without waiting for a disk, a server or a watcher.
 *
 * IOCB_NOWAIT would not do: tmpfs lacks it, splice has no such thing, and it
 * makes reads short. The folios are looked up and held instead.
 */
#include <linux/cred.h>
#include <linux/flexsc.h>
#include <linux/flexsc_fs.h>
#include <linux/fsnotify.h>
#include <linux/magic.h>
#include <linux/mount.h>
#include <linux/pagemap.h>
#include <linux/posix_acl.h>
#include <linux/swap.h>

#include "cached.h"
#include "opdef.h"

typeof(flexsc_overlaid) flexsc_overlaid __read_mostly;
EXPORT_SYMBOL_GPL(flexsc_overlaid);

/*
 * Returns true for the "listed" file systems, which are the ones that the fast
 * paths serve. On these, getattr, open for reading and release need only the
 * inode in memory.
 */
bool flexsc_fs_is_listed(const struct super_block *sb)
{
	return sb->s_magic == EXT4_SUPER_MAGIC || sb->s_magic == TMPFS_MAGIC ||
	       sb->s_magic == XFS_SUPER_MAGIC;
}
EXPORT_SYMBOL_GPL(flexsc_fs_is_listed);

static bool flexsc_is_overlay(const struct inode *inode)
{
	return IS_ENABLED(CONFIG_OVERLAY_FS) && inode->i_sb->s_magic == OVERLAYFS_SUPER_MAGIC;
}

static bool flexsc_is_on_xfs(const struct inode *inode)
{
	return IS_ENABLED(CONFIG_XFS_FS) && inode->i_sb->s_magic == XFS_SUPER_MAGIC;
}

/* Returns the inode on a listed file system that has @inode's data, or NULL. */
static const struct inode *flexsc_real_inode(const struct inode *inode)
{
	if (flexsc_fs_is_listed(inode->i_sb))
		return inode;
	return flexsc_is_overlay(inode) ? flexsc_overlaid(inode) : NULL;
}

/* For a regular file, overlayfs keeps the layer's open file in ->private_data. */
static struct file *flexsc_real_file(struct file *file)
{
	return flexsc_is_overlay(file_inode(file)) ? file->private_data : file;
}

static bool flexsc_data_is_plain(const struct inode *inode)
{
	return !(inode->i_flags & (S_DAX | S_ENCRYPTED | S_VERITY)) &&
	       !(IS_ENABLED(CONFIG_FANOTIFY_ACCESS_PERMISSIONS) &&
		 fsnotify_sb_has_priority_watchers(inode->i_sb, FSNOTIFY_PRIO_CONTENT));
}

static bool flexsc_acl_is_on_disk(const struct inode *inode)
{
#ifdef CONFIG_FS_POSIX_ACL
	return IS_POSIXACL(inode) && (inode->i_mode & 0070) &&
	       !uid_eq(inode->i_uid, current_fsuid()) &&
	       is_uncached_acl(READ_ONCE(inode->i_acl));
#else
	return false;
#endif
}

static bool flexsc_opens_at_once(const struct inode *inode)
{
	return flexsc_data_is_plain(inode) && !flexsc_acl_is_on_disk(inode);
}

/*
 * Returns true if a stat of @inode, or with @opening an open, will not wait. It
 * is called at the end of a path walk, possibly under RCU. O_NONBLOCK would
 * change what opening a FIFO or a device means, so those opens are left to a
 * worker.
 */
bool flexsc_inode_is_quick(const struct inode *inode, bool opening)
{
	const struct inode *real = flexsc_real_inode(inode);
	umode_t mode = READ_ONCE(inode->i_mode);

	if (!real || S_ISBLK(mode))
		return false;
	if (!opening)
		return true;
	/* XFS locks a directory to open it, and overlayfs to close it. */
	if (S_ISDIR(mode))
		return real == inode && !flexsc_is_on_xfs(real) && flexsc_opens_at_once(real);
	/* overlayfs never caches an ACL of its own, and uses the layer's. */
	return S_ISREG(mode) && flexsc_opens_at_once(real) &&
	       (real == inode || flexsc_data_is_plain(inode));
}

/*
 * Returns false if @file is on an overlay and was copied up after it was
 * opened. overlayfs would then open the upper copy for each call.
 */
static bool flexsc_has_own_data(struct file *file)
{
	return flexsc_real_inode(file_inode(file)) == file_inode(flexsc_real_file(file));
}

/* Returns true if closing @file, which is not open for writing, will not wait for the disk. */
bool flexsc_file_closes_at_once(struct file *file)
{
	struct file *real;

	if (!flexsc_inode_is_quick(file_inode(file), true))
		return false;
	if (file->f_mode & FMODE_PATH)
		return true;
	real = flexsc_real_file(file);
	/* After a truncation, any close on XFS starts to write the new data. */
	return flexsc_has_own_data(file) && !real->f_op->flush &&
	       !(flexsc_is_on_xfs(file_inode(real)) &&
		 mapping_tagged(real->f_mapping, PAGECACHE_TAG_DIRTY));
}

/* Whether reading @file simply copies what the page cache holds. */
bool flexsc_file_is_cached(struct file *file)
{
	const struct inode *inode = file_inode(file);

	if (!S_ISREG(inode->i_mode) || !flexsc_data_is_plain(inode) ||
	    (READ_ONCE(file->f_flags) & ~(FLEXSC_O_PLAIN | O_APPEND)))
		return false;
	if (likely(!flexsc_is_overlay(inode)))
		return flexsc_fs_is_listed(inode->i_sb);
	return flexsc_has_own_data(file) &&
	       flexsc_data_is_plain(file_inode(flexsc_real_file(file)));
}

/*
 * Makes the permission checks for a read of a cached file. On an overlay it
 * repeats them on the layer's file with the mounter's credentials, as overlayfs
 * does.
 */
int flexsc_verify_read(struct file *file, const loff_t *pos, size_t bytes)
{
	struct file *real = flexsc_real_file(file);
	int error = rw_verify_area(READ, file, pos, bytes);
	const struct cred *own;

	if (error || likely(real == file))
		return error;
	own = override_creds(real->f_cred);
	error = rw_verify_area(READ, real, pos, bytes);
	revert_creds(own);
	return error;
}

void flexsc_pieces_put(struct flexsc_pieces *pieces)
{
	for (unsigned int i = 0; i < pieces->count; i++)
		put_page(pieces->vec[i].bv_page);
}

/*
 * Returns a reference to the up-to-date folio at @pos, or NULL. A folio with
 * the readahead flag is refused, because reading it starts readahead, which may
 * wait for metadata.
 */
static struct folio *flexsc_get_ready_folio(struct address_space *mapping, loff_t pos)
{
	struct folio *folio = filemap_get_folio(mapping, pos >> PAGE_SHIFT);

	if (IS_ERR(folio))
		return NULL;
	if (folio_test_uptodate(folio) && !folio_test_readahead(folio) &&
	    !folio_contain_hwpoisoned_page(folio))
		return folio;
	folio_put(folio);
	return NULL;
}

/*
 * A write through a mapping changes only the times of the layer's inode.
 * overlayfs copies them at the next read, so such a read is left to overlayfs.
 */
static bool flexsc_times_agree(const struct inode *inode, const struct inode *real)
{
	struct timespec64 ours = inode_get_ctime(inode), theirs = inode_get_ctime(real);

	return timespec64_equal(&ours, &theirs);
}

/*
 * Returns true if the access time needs no update, or has now been updated. An
 * update is made only on tmpfs, where it is a plain store. Elsewhere it writes
 * to the journal, which may wait.
 */
static bool flexsc_touch_atime(struct file *file, struct file *real)
{
	struct inode *inode = file_inode(file);

	/* The lower layers of an overlay are mounted read-only too. */
	if ((file->f_flags & O_NOATIME) || __mnt_is_readonly(real->f_path.mnt))
		return true;
	if (real != file && !flexsc_times_agree(inode, file_inode(real)))
		return false;
	if (!atime_needs_update(&file->f_path, inode) || __mnt_is_readonly(file->f_path.mnt))
		return true;
	if (inode->i_sb->s_magic != TMPFS_MAGIC)
		return false;
	touch_atime(&file->f_path);
	return true;
}

/*
 * Adds the cached pages of a listed file, from @pos on, to @pieces until that
 * is full or a page is missing. Returns how many of the @bytes are before the
 * end of the file, which may be more than were added. Returns -EAGAIN if the
 * read would wait before its first byte. The caller puts the pieces in either
 * case.
 */
ssize_t flexsc_gather_cached(struct file *file, loff_t pos, size_t bytes,
			     struct flexsc_pieces *pieces)
{
	struct file *real = flexsc_real_file(file);
	loff_t size = i_size_read(file_inode(real)), at = pos, end;

	if (!flexsc_touch_atime(file, real))
		return -EAGAIN;
	if (pos >= size || !bytes)
		return 0;

	end = pos + min_t(u64, bytes, size - pos);
	while (at < end && pieces->count < FLEXSC_MAX_PIECES) {
		struct folio *folio = flexsc_get_ready_folio(real->f_mapping, at);
		size_t offset, part;

		if (!folio)
			break;
		offset = offset_in_folio(folio, at);
		part = min_t(loff_t, end - at, folio_size(folio) - offset);
		folio_mark_accessed(folio);
		flexsc_pieces_add(pieces, folio_page(folio, offset / PAGE_SIZE), part,
				  offset % PAGE_SIZE);
		at += part;
	}

	/* A truncation meanwhile may have zeroed the last folio's end. */
	if (at == pos || i_size_read(file_inode(real)) < at)
		return -EAGAIN;
	return end - pos;
}
