// SPDX-License-Identifier: MIT
#include "procfs.h"

#include <errno.h>
#include <fcntl.h>

#include "line.h"
#include "raw.h"

enum {
    LONGEST_LABEL = 24
};

int flexsc__read_lines(const char *path, void (*take)(const char *line, void *data), void *data)
{
    long fd = RAW(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC), count;
    char text[2048], line[256];
    size_t length = 0;

    if (fd < 0)
        return (int)fd;
    while ((count = RAW(SYS_read, fd, text, sizeof(text))) > 0) {
        for (long i = 0; i < count; i++) {
            bool ends = text[i] == '\n' || !text[i];

            if (!ends)
                line[length++] = text[i];
            if (!ends && length < sizeof(line) - 1)
                continue;
            line[length] = '\0';
            take(line, data);
            length = ends ? 0 : LONGEST_LABEL;
        }
    }
    RAW(SYS_close, fd);
    line[length] = '\0';
    if (length)
        take(line, data);
    return (int)count;
}

struct search {
    const char *label;
    long number;
    int letter;
};

static void look_for_label(const char *line, void *data)
{
    struct search *search = data;
    const char *value = after_prefix(line, search->label);

    if (!value)
        return;
    while (*value == '\t' || *value == ' ')
        value++;
    search->letter = (unsigned char)*value;
    for (search->number = 0; *value >= '0' && *value <= '9'; value++)
        search->number = 10 * search->number + *value - '0';
}

long flexsc__read_field(const char *path, const char *label)
{
    struct search search = {label, -ENODATA, -ENODATA};

    return flexsc__read_lines(path, look_for_label, &search) ?: search.number;
}

int flexsc__read_letter(const char *path, const char *label)
{
    struct search search = {label, -ENODATA, -ENODATA};

    return flexsc__read_lines(path, look_for_label, &search) ?: search.letter;
}
