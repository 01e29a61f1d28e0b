// SPDX-License-Identifier: MIT
/* Like the core, this must not call libc. */
#include "statsline.h"

#include <fcntl.h>

#include "raw.h"

struct line {
    char text[512];
    size_t length;
};

static void add_text(struct line *line, const char *text)
{
    while (*text && line->length < sizeof(line->text))
        line->text[line->length++] = *text++;
}

static void add_field(struct line *line, const char *name, uint64_t value)
{
    char digits[24], *first = &digits[sizeof(digits) - 1];

    *first = '\0';
    do
        *--first = (char)('0' + value % 10);
    while (value /= 10);
    add_text(line, line->length ? ", \"" : "{\"");
    add_text(line, name);
    add_text(line, "\": ");
    add_text(line, first);
}

void flexsc__add_counts(struct flexsc__counts *sum, const struct flexsc__counts *counts)
{
    sum->posted += counts->posted;
    sum->trapped += counts->trapped;
    sum->waits += counts->waits;
}

int flexsc__open_stats(const char *path)
{
    return (int)RAW(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
}

int flexsc__append_stats(int fd, const struct flexsc__counts *counts,
                         const struct flexsc__field *more)
{
    struct line line;

    line.length = 0;
    add_field(&line, "pid", RAW(SYS_getpid));
    add_field(&line, "posted_calls", counts->posted);
    add_field(&line, "reissued_calls", counts->trapped);
    add_field(&line, "waits", counts->waits);
    for (; more && more->name; more++)
        add_field(&line, more->name, more->value);
    add_text(&line, "}\n");

    if (fd < 0)
        return fd;
    /* One appending write, so that lines from several processes never mix. */
    long written = RAW(SYS_write, fd, line.text, line.length);

    RAW(SYS_close, fd);
    return written < 0 ? (int)written : 0;
}
