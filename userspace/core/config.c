// SPDX-License-Identifier: MIT
#include "config.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "clock.h"
#include "counters.h"

enum {
    DEFAULT_PAGES = 8, /* as in the OSDI paper */
    DEFAULT_SPIN_US = 50,
};

static struct {
    const char *name, *value;
} remembered[] = {
    {.name = "FLEXSC_ENGINE"}, {.name = "FLEXSC_MIN_BATCH"}, {.name = "FLEXSC_COUNTERS"}};

void flexsc__remember_variables(void)
{
    for (size_t i = 0; i < sizeof(remembered) / sizeof(*remembered); i++) {
        const char *value = secure_getenv(remembered[i].name);

        remembered[i].value = value ? strdup(value) : NULL;
    }
}

static const char *get_variable(const char *name)
{
    const char *value = secure_getenv(name);

    for (size_t i = 0; !value && i < sizeof(remembered) / sizeof(*remembered); i++)
        if (strcmp(name, remembered[i].name) == 0)
            value = remembered[i].value;
    return value && *value ? value : NULL;
}

/* An error number alone would not say which variable is wrong. */
static int bad_variable(const char *name, const char *expected)
{
    fprintf(stderr, "libflexsc: %s is \"%s\", but must be %s\n", name, get_variable(name),
            expected);
    return -EINVAL;
}

static bool take_number(const char **text, unsigned long max, uint32_t *number)
{
    char *end;

    if (!isdigit((unsigned char)**text))
        return false;
    unsigned long value = strtoul(*text, &end, 10);

    *text = end;
    *number = (uint32_t)value;
    return value <= max;
}

int flexsc__read_number(const char *name, uint32_t min, uint32_t max, uint32_t *number)
{
    const char *text = get_variable(name);
    char expected[64];

    if (!text || (take_number(&text, max, number) && !*text && *number >= min))
        return 0;
    snprintf(expected, sizeof(expected), "a number from %u to %u", min, max);
    return bad_variable(name, expected);
}

int flexsc__read_path(const char *name, char absolute[PATH_MAX])
{
    const char *path = get_variable(name);
    char directory[PATH_MAX];

    if (!path)
        return 0;

    bool relative = *path != '/' && getcwd(directory, sizeof(directory));

    if (snprintf(absolute, PATH_MAX, "%s%s%s", relative ? directory : "", relative ? "/" : "",
                 path) < PATH_MAX)
        return 0;
    *absolute = '\0';
    return -ENAMETOOLONG;
}

int flexsc__read_trace(void)
{
    const char *value = get_variable("FLEXSC_TRACE");

    if (flexsc__tracing || !value || strcmp(value, "0") == 0)
        return 0;
    if (strcmp(value, "1") != 0 && flexsc__read_path("FLEXSC_TRACE", flexsc__trace_path))
        return bad_variable("FLEXSC_TRACE", "0, 1 or the path of a file");
    flexsc__tracing = true;
    return 0;
}

int flexsc__read_engine(enum flexsc__engine *engine)
{
    const char *name = get_variable("FLEXSC_ENGINE");

    if (!name)
        return 0;
    for (*engine = FLEXSC__KERNEL_ENGINE; *engine <= FLEXSC__USER_ENGINE; ++*engine)
        if (strcmp(name, flexsc__engine_name(*engine)) == 0)
            return 0;
    return bad_variable("FLEXSC_ENGINE", "kernel or user");
}

int flexsc__read_min_batch(uint32_t *batch)
{
    return flexsc__read_number("FLEXSC_MIN_BATCH", 0, FLEXSC_ENTRIES_PER_PAGE, batch);
}

static int map_counters(void)
{
    const char *path = get_variable("FLEXSC_COUNTERS");
    void *map = MAP_FAILED;

    if (!path || flexsc__counters)
        return 0;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);

    if (fd >= 0 && ftruncate(fd, sizeof(*flexsc__counters)) == 0)
        map = mmap(NULL, sizeof(*flexsc__counters), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (fd >= 0)
        close(fd);
    if (map == MAP_FAILED)
        return bad_variable("FLEXSC_COUNTERS", "a file that can be written");
    flexsc__counters = map;
    return 0;
}

/* Parses a list such as 3,1-2. A range may run downwards, since the order gives the preference. */
static bool parse_cores(const char *text, uint32_t *cores, uint32_t *count)
{
    for (;; text++) {
        uint32_t cpu, last;

        if (!take_number(&text, UINT16_MAX, &cpu))
            return false;
        last = cpu;
        if (*text == '-') {
            text++;
            if (!take_number(&text, UINT16_MAX, &last))
                return false;
        }
        for (;; cpu = cpu < last ? cpu + 1 : cpu - 1) {
            if (*count == FLEXSC__MAX_CORES)
                return false;
            cores[(*count)++] = cpu;
            if (cpu == last)
                break;
        }
        if (*text != ',')
            return !*text;
    }
}

int flexsc__read_cores(uint32_t cores[FLEXSC__MAX_CORES], uint32_t *count)
{
    const char *list = get_variable("FLEXSC_CORES");

    if (list && !parse_cores(list, cores, count))
        return bad_variable("FLEXSC_CORES", "a list of CPUs such as 3,1-2");
    return 0;
}

static int read_environment(struct flexsc_params *params, uint32_t *cores)
{
    uint32_t park = 1;

    if (flexsc__read_cores(cores, &params->nr_cores) ||
        flexsc__read_number("FLEXSC_PAGES", 1, FLEXSC_MAX_PAGES, &params->pages) ||
        flexsc__read_number("FLEXSC_SPIN_US", 0, FLEXSC_MAX_SPIN_US, &params->spin_us) ||
        flexsc__read_number("FLEXSC_PARK", 0, 1, &park) || flexsc__read_trace() || map_counters())
        return -EINVAL;
    if (!park)
        params->flags |= FLEXSC_REGISTER_NO_PARKING;
    return 0;
}

int flexsc__configure(struct flexsc_params *params, uint32_t cores[FLEXSC__MAX_CORES],
                      const struct flexsc_config *config)
{
    *params = (struct flexsc_params){
        .pages = DEFAULT_PAGES,
        .spin_us = DEFAULT_SPIN_US,
        .cores = (uintptr_t)cores,
    };
    int error = read_environment(params, cores);

    if (!flexsc__read_clock)
        flexsc__read_clock = clock_gettime;
    if (error || !config)
        return error;

    if (config->flags & ~(FLEXSC_CONFIG_NO_PARKING | FLEXSC_CONFIG_NO_SPIN))
        return -EINVAL;
    for (size_t i = 0; i < sizeof(config->reserved) / sizeof(*config->reserved); i++)
        if (config->reserved[i])
            return -EINVAL;

    if (config->pages)
        params->pages = config->pages;
    if (config->spin_us)
        params->spin_us = config->spin_us;
    if (config->flags & FLEXSC_CONFIG_NO_SPIN)
        params->spin_us = 0;
    if (config->flags & FLEXSC_CONFIG_NO_PARKING)
        params->flags |= FLEXSC_REGISTER_NO_PARKING;
    if (config->nr_cores) {
        params->nr_cores = config->nr_cores;
        params->cores = (uintptr_t)config->cores;
    }
    return 0;
}

int flexsc__open_choosing(struct flexsc__core *core, const struct flexsc_config *config,
                          struct flexsc__choice *choice)
{
    enum flexsc__engine named = FLEXSC__NO_ENGINE;
    uint32_t cores[FLEXSC__MAX_CORES];
    struct flexsc_params params;
    int error = flexsc__configure(&params, cores, config) ?: flexsc__read_engine(&named);

    *choice = (struct flexsc__choice){.reason = "a setting is bad"};
    return error ?: flexsc__open_on_best(core, &params, named, choice);
}

int flexsc__open(struct flexsc__core *core, const struct flexsc_config *config)
{
    return flexsc__open_choosing(core, config, &(struct flexsc__choice){0});
}
