/* SPDX-License-Identifier: MIT */
/* A plugin's arguments. Each is NAME=NUMBER, or has several numbers with colons between. */
#ifndef CACHESIM_OPTIONS_H
#define CACHESIM_OPTIONS_H

#include <stdlib.h>
#include <string.h>

#include "model.h"

struct options {
    int count;
    char **words;
};

static inline const char *option_text(const struct options *options, const char *prefix)
{
    for (int i = 0; i < options->count; i++)
        if (strncmp(options->words[i], prefix, strlen(prefix)) == 0)
            return options->words[i] + strlen(prefix);
    return "";
}

static inline uint64_t take_number(const char **text)
{
    char *end;
    uint64_t number = strtoul(*text, &end, 10);

    *text = end + (*end == ':');
    return number;
}

/* Returns an option's number, or 0 if the option is missing. */
static inline uint64_t option_number(const struct options *options, const char *prefix)
{
    const char *text = option_text(options, prefix);

    return take_number(&text);
}

static inline struct geometry option_geometry(const struct options *options, uint32_t cores)
{
    const char *numbers = option_text(options, "geometry=");
    struct geometry geometry = {.cores = cores, .line_bits = take_number(&numbers)};

    for (int i = 0; i < NR_ARRAYS; i++) {
        geometry.shapes[i].sets = take_number(&numbers);
        geometry.shapes[i].ways = take_number(&numbers);
    }
    return geometry;
}

#endif
