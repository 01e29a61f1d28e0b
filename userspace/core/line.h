/* SPDX-License-Identifier: MIT */
/* Building a line of text without libc. What does not fit is left out. */
#ifndef FLEXSC_LINE_H
#define FLEXSC_LINE_H

#include <stddef.h>
#include <stdint.h>

enum {
    LINE_SIZE = 768
};

struct line {
    char text[LINE_SIZE];
    size_t length;
};

static inline void add_text(struct line *line, const char *text)
{
    while (*text && line->length < sizeof(line->text))
        line->text[line->length++] = *text++;
}

static inline void add_number(struct line *line, uint64_t value, unsigned base)
{
    char digits[24], *first = &digits[sizeof(digits) - 1];

    *first = '\0';
    do
        *--first = "0123456789abcdef"[value % base];
    while (value /= base);
    add_text(line, first);
}

/* Returns the text after `prefix`, or NULL if the text does not begin with it. */
static inline const char *after_prefix(const char *text, const char *prefix)
{
    while (*prefix && *text == *prefix)
        text++, prefix++;
    return *prefix ? NULL : text;
}

#endif
