// SPDX-License-Identifier: GPL-2.0
/*
 * Files that can be used without waiting for a disk, a server or a watcher.
 *
 * IOCB_NOWAIT would not do: tmpfs lacks it, splice has no such thing, and it
 * makes reads short. The folios are looked up and held instead.
 */
#include <linux/flexsc.h>
#include <linux/fsnotify.h>
#include <linux/magic.h>
#include <linux/pagemap.h>
#include <linux/posix_acl.h>
#include <linux/swap.h>

#include "cached.h"
#include "opdef.h"

/* Their getattr, open for reading and release need only the inode in memory. */
static bool flexsc_fs_is_listed(const struct super_block *sb)
{
	return sb->s_magic == EXT4_SUPER_MAGIC || sb->s_magic == TMPFS_MAGIC;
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

/*
 * Asked at the end of a path walk, which may be under RCU. Opening a FIFO or a
 * device with O_NONBLOCK would change what the open means, so those are left.
 */
bool flexsc_inode_is_quick(const struct inode *inode, bool opening)
{
	umode_t mode = READ_ONCE(inode->i_mode);

	if (!flexsc_fs_is_listed(inode->i_sb) || S_ISBLK(mode))
		return false;
	return !opening || ((S_ISREG(mode) || S_ISDIR(mode)) &&
			    flexsc_data_is_plain(inode) && !flexsc_acl_is_on_disk(inode));
}

/* Whether reading @file simply copies what the page cache holds. */
bool flexsc_file_is_cached(struct file *file)
{
	const struct inode *inode = file_inode(file);

	return S_ISREG(inode->i_mode) && flexsc_fs_is_listed(inode->i_sb) &&
	       flexsc_data_is_plain(inode) &&
	       !(READ_ONCE(file->f_flags) & ~(FLEXSC_O_PLAIN | O_APPEND));
}

void flexsc_pieces_put(struct flexsc_pieces *pieces)
{
	for (unsigned int i = 0; i < pieces->count; i++)
		put_page(pieces->vec[i].bv_page);
}

/* A marked folio would start reading ahead, which may wait for metadata. */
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

/* A new access time is a write to the journal. In tmpfs it is only a store. */
static bool flexsc_touch_atime(struct file *file)
{
	struct inode *inode = file_inode(file);

	if ((file->f_flags & O_NOATIME) || !atime_needs_update(&file->f_path, inode))
		return true;
	if (inode->i_sb->s_magic != TMPFS_MAGIC)
		return false;
	touch_atime(&file->f_path);
	return true;
}

/*
 * Adds what is cached of a listed file from @pos on, as far as there is room.
 * Returns how many of the @bytes the file has, or -EAGAIN if it would wait for
 * the first. The caller puts the pieces in either case.
 */
ssize_t flexsc_gather_cached(struct file *file, loff_t pos, size_t bytes,
			     struct flexsc_pieces *pieces)
{
	loff_t size = i_size_read(file_inode(file)), at = pos, end;

	if (!flexsc_touch_atime(file))
		return -EAGAIN;
	if (pos >= size || !bytes)
		return 0;

	end = pos + min_t(u64, bytes, size - pos);
	while (at < end && pieces->count < FLEXSC_MAX_PIECES) {
		struct folio *folio = flexsc_get_ready_folio(file->f_mapping, at);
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
	if (at == pos || i_size_read(file_inode(file)) < at)
		return -EAGAIN;
	return end - pos;
}
