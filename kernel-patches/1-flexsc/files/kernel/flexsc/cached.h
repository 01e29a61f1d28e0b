/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_CACHED_H
#define _KERNEL_FLEXSC_CACHED_H

#include <linux/bvec.h>
#include <linux/flexsc.h>

#define FLEXSC_MAX_PIECES	17	/* enough pages for 64 KB at any alignment */

/* Parts of pages, each with a reference. */
struct flexsc_pieces {
	unsigned int	count;
	size_t		bytes;
	struct bio_vec	vec[FLEXSC_MAX_PIECES];
};

static inline void flexsc_pieces_init(struct flexsc_pieces *pieces)
{
	pieces->count = 0;
	pieces->bytes = 0;
}

static inline void flexsc_pieces_add(struct flexsc_pieces *pieces, struct page *page,
				     size_t bytes, size_t offset)
{
	bvec_set_page(&pieces->vec[pieces->count++], page, bytes, offset);
	pieces->bytes += bytes;
}

void flexsc_pieces_put(struct flexsc_pieces *pieces);
bool flexsc_file_closes_at_once(struct file *file);
bool flexsc_file_is_cached(struct file *file);
int flexsc_verify_read(struct file *file, const loff_t *pos, size_t bytes);
ssize_t flexsc_gather_cached(struct file *file, loff_t pos, size_t bytes,
			     struct flexsc_pieces *pieces);

#endif
