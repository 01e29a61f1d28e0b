// SPDX-License-Identifier: MIT
/* Like the core, this file must not call libc. */
#include "statsline.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "descriptors.h"
#include "line.h"
#include "raw.h"

enum {
    DRAFT_SIZE = LINE_SIZE,
    RECENT_BYTES = 32 * DRAFT_SIZE
};

static void add_name(struct line *line, const char *name)
{
    add_text(line, line->length ? ", \"" : "{\"");
    add_text(line, name);
    add_text(line, "\": ");
}

static void add_field(struct line *line, const char *name, uint64_t value)
{
    add_name(line, name);
    add_number(line, value, 10);
}

void flexsc__add_counts(struct flexsc__counts *sum, const struct flexsc__counts *counts)
{
    sum->posted += counts->posted;
    sum->trapped += counts->trapped;
    sum->waits += counts->waits;
}

static struct iovec piece(const char *text)
{
    size_t length = 0;

    while (text[length])
        length++;
    return (struct iovec){(void *)text, length};
}

void flexsc__say(const char *who, const char *problem, const char *cause)
{
    struct iovec line[] = {piece(who),  piece(": "),  piece(problem),
                           piece(": "), piece(cause), piece("\n")};

    RAW(SYS_writev, STDERR_FILENO, line, sizeof(line) / sizeof(*line));
}

/*
 * Opens the file for reading too, in order to find a draft again. O_APPEND is only a fallback,
 * because with it most kernels cannot rewrite a draft in place.
 */
static int open_stats(const char *path)
{
    const int flags = O_CREAT | O_CLOEXEC;
    long fd = RAW(SYS_openat, AT_FDCWD, path, O_RDWR | flags, 0666);

    return (int)(fd == -EACCES || fd == -EPERM
                     ? RAW(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | flags, 0666)
                     : fd);
}

/* The program may have closed the descriptor, and used its number again. */
static bool is_still_kept(const struct flexsc__stats_file *file)
{
    struct stat now;

    return file->is_kept && !RAW(SYS_fstat, file->fd, &now) && now.st_dev == file->device &&
           now.st_ino == file->inode;
}

void flexsc__keep_stats(struct flexsc__stats_file *file)
{
    struct stat kept;

    if (!*file->path || is_still_kept(file))
        return;
    file->fd = flexsc__move_aside(open_stats(file->path));
    file->is_kept = !RAW(SYS_fstat, file->fd, &kept);
    file->device = kept.st_dev;
    file->inode = kept.st_ino;
}

int flexsc__write_stats(const struct flexsc__stats_file *file, flexsc__writer *write,
                        struct flexsc__draft *draft, const struct flexsc__report *report)
{
    bool is_open = is_still_kept(file);
    int fd = is_open ? file->fd : open_stats(file->path);

    if (fd < 0)
        return fd;
    int error = write(fd, draft, report);

    if (!is_open)
        RAW(SYS_close, fd);
    return error;
}

static void add_string(struct line *line, const char *name, const char *text)
{
    add_name(line, name);
    add_text(line, "\"");
    add_text(line, text ?: "");
    add_text(line, "\"");
}

static void compose(struct line *line, const struct flexsc__report *report)
{
    line->length = 0;
    add_field(line, "pid", RAW(SYS_getpid));
    add_field(line, "posted_calls", report->counts.posted);
    add_field(line, "reissued_calls", report->counts.trapped);
    add_field(line, "waits", report->counts.waits);
    for (const struct flexsc__field *more = report->more; more && more->name; more++)
        add_field(line, more->name, more->value);
    add_string(line, "engine", flexsc__engine_name(report->choice.engine));
    add_string(line, "engine_reason", report->choice.reason);
    add_string(line, "reason_code", report->reason.code);
    add_string(line, "reason", report->reason.text);
}

/* The line goes out in one appending write, so that lines from several processes never mix. */
static int append(int fd, struct line *line)
{
    struct iovec text = {line->text, line->length};
    long written = RAW(SYS_pwritev2, fd, &text, 1, -1, 0, RWF_APPEND);

    /* Some devices refuse the flags of pwritev2(). */
    if (written == -EOPNOTSUPP)
        written = RAW(SYS_write, fd, line->text, line->length);
    return written < 0 ? (int)written : 0;
}

static void pad(struct line *line, size_t length)
{
    while (line->length < length)
        add_text(line, " ");
}

static bool is_own_draft(const char *text, const struct line *start)
{
    size_t same = 0;

    while (same < start->length && text[same] == start->text[same])
        same++;
    return same == start->length && text[DRAFT_SIZE - 2] == ' ' && text[DRAFT_SIZE - 1] == '\n';
}

/* Looks for this process's draft in the `reach` bytes before `end`, and records it in `draft`. */
static bool find_draft(int fd, struct flexsc__draft *draft, uint64_t end, size_t reach)
{
    size_t size = end < reach ? end : reach;
    char *text = size >= DRAFT_SIZE ? flexsc__allocate(size) : NULL;
    struct line start;

    draft->end = 0;
    if (!text)
        return false;
    start.length = 0;
    add_field(&start, "pid", RAW(SYS_getpid));
    add_text(&start, ",");
    for (long at = RAW(SYS_pread64, fd, text, size, end - size); at >= DRAFT_SIZE; at--)
        if (is_own_draft(&text[at - DRAFT_SIZE], &start))
            draft->end = end - size + at;
    RAW(SYS_munmap, text, size);
    return draft->end;
}

/*
 * Searches the end of the file for the draft. The descriptor's position does not tell where that
 * is: other processes may have appended since, and after a fork they share the position.
 */
static bool find_recent_draft(int fd, struct flexsc__draft *draft)
{
    long size = RAW(SYS_lseek, fd, 0, SEEK_END);

    return size > 0 && find_draft(fd, draft, size, RECENT_BYTES);
}

/* Checks that the draft is where it was, since someone may have emptied or replaced the file. */
static bool is_still_there(int fd, struct flexsc__draft *draft)
{
    return find_draft(fd, draft, draft->end, DRAFT_SIZE);
}

static int overwrite(int fd, const struct flexsc__draft *draft, struct line *line)
{
    struct iovec text = {line->text, DRAFT_SIZE};
    long written = RAW(SYS_pwritev2, fd, &text, 1, draft->end - DRAFT_SIZE, 0, 0);

    return written < 0 ? (int)written : 0;
}

int flexsc__draft_stats(int fd, struct flexsc__draft *draft, const struct flexsc__report *report)
{
    struct stat file;
    struct line line;

    compose(&line, report);
    add_text(&line, ", \"exited\": false}");
    pad(&line, DRAFT_SIZE - 1);
    add_text(&line, "\n");
    if (is_still_there(fd, draft) || find_recent_draft(fd, draft))
        return overwrite(fd, draft, &line);

    if (RAW(SYS_fstat, fd, &file) || !S_ISREG(file.st_mode) ||
        (RAW(SYS_fcntl, fd, F_GETFL) & O_ACCMODE) != O_RDWR)
        return 0;
    int error = append(fd, &line);

    find_recent_draft(fd, draft);
    return error;
}

int flexsc__withdraw_stats(int fd, struct flexsc__draft *draft, const struct flexsc__report *report)
{
    struct line line;

    (void)report;
    line.length = 0;
    pad(&line, DRAFT_SIZE);
    int error = is_still_there(fd, draft) ? overwrite(fd, draft, &line) : 0;

    draft->end = 0;
    return error;
}

int flexsc__append_stats(int fd, struct flexsc__draft *draft, const struct flexsc__report *report)
{
    struct line line;

    flexsc__withdraw_stats(fd, draft, report);
    compose(&line, report);
    add_text(&line, "}\n");
    return append(fd, &line);
}
