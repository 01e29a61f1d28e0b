// SPDX-License-Identifier: MIT
/* example-copy FROM TO: copies a file, with several blocks under way at once. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <flexsc.h>
#include <unistd.h>

enum {
    BLOCKS = 16,
    BLOCK_BYTES = 64 << 10
};

struct block {
    struct flexsc_event event;
    off_t offset;
    long bytes;
    char data[BLOCK_BYTES];
};

static struct block blocks[BLOCKS];
static off_t next_offset;
static int from, to;

static void on_read(struct flexsc_event *event);

static void read_next(struct block *block)
{
    block->offset = next_offset;
    next_offset += BLOCK_BYTES;
    block->event = (struct flexsc_event){.handler = on_read, .data = block};
    flexsc_pread(&block->event, from, block->data, BLOCK_BYTES, block->offset);
}

static void on_written(struct flexsc_event *event)
{
    struct block *block = event->data;

    errno = event->ret < 0 ? (int)-event->ret : ENOSPC;
    if (event->ret != block->bytes)
        err(1, "write");
    read_next(block);
}

/* Past the end nothing more is posted, and so the loop ends. */
static void on_read(struct flexsc_event *event)
{
    struct block *block = event->data;

    errno = (int)-event->ret;
    if ((block->bytes = event->ret) < 0)
        err(1, "read");
    event->handler = on_written;
    if (block->bytes)
        flexsc_pwrite(event, to, block->data, block->bytes, block->offset);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: example-copy FROM TO");
    if ((from = open(argv[1], O_RDONLY)) < 0)
        err(1, "%s", argv[1]);
    if ((to = open(argv[2], O_WRONLY | O_CREAT | O_EXCL, 0666)) < 0)
        err(1, "%s", argv[2]);
    if (flexsc_init())
        err(1, "flexsc_init");
    for (int i = 0; i < BLOCKS; i++)
        read_next(&blocks[i]);
    return flexsc_main_loop() || close(to);
}
