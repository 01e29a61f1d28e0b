/* SPDX-License-Identifier: MIT */
/* For the launchers, and for their libraries, which can be preloaded by hand. */
#ifndef PROBE_H
#define PROBE_H

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "config.h"
#include "failure.h"

static inline bool flexsc_is_required(void)
{
    const char *value = getenv("FLEXSC_REQUIRE");

    return value && *value && strcmp(value, "0") != 0;
}

static inline bool is_the_command(void)
{
    const char *value = getenv(COMMAND_PID);

    return value && strtol(value, NULL, 10) == getpid();
}

static inline bool is_written_in_go(const char *path)
{
    static const char note[] = {4, 0, 0, 0, 'G', 'o', 0, 0};
    char head[4096];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, head, sizeof(head));

    close(fd);
    return length > 0 && memmem(head, length, note, sizeof(note));
}

/* Leaves `batch` alone if the variable is not set. */
static inline int read_min_batch(uint32_t *batch)
{
    return flexsc__read_number("FLEXSC_MIN_BATCH", 0, FLEXSC_ENTRIES_PER_PAGE, batch);
}

/* Made absolute now, since a server changes its directory. Returns false if it is too long. */
static inline bool find_stats_path(char absolute[PATH_MAX])
{
    const char *path = getenv("FLEXSC_STATS");
    char directory[PATH_MAX] = "";

    if (!path || !*path)
        return true;
    if (*path != '/' && !getcwd(directory, sizeof(directory)))
        strcpy(directory, "."); // NOLINT(clang-analyzer-security.insecureAPI.strcpy)
    return snprintf(absolute, PATH_MAX, "%s%s%s", directory, *directory ? "/" : "", path) <
           PATH_MAX;
}

/* It reads /proc, because a filter may kill for the prctl() that would tell. */
static inline bool is_known_unfiltered(void)
{
    char status[4096];
    int fd = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, status, sizeof(status));
    const char unfiltered[] = "\nSeccomp:\t0";

    close(fd);
    return length > 0 && memmem(status, length, unfiltered, sizeof(unfiltered) - 1);
}

static inline int try_to_register(const struct flexsc_params *params)
{
    struct flexsc__core core;
    int error = flexsc__core_open(&core, params);

    if (!error)
        flexsc__core_close(&core);
    return error;
}

/* Returns false, after a warning, if the program should run natively. Exits if it must not run. */
static inline bool may_use_flexsc(const char *name, int error)
{
    if (!error)
        return true;
    bool refuse = flexsc_is_required() || error == -EINVAL;

    dprintf(STDERR_FILENO, "%s: %s: %s\n", name,
            refuse ? "cannot start FlexSC" : "running without FlexSC", why_not(error));
    if (refuse)
        _exit(CANNOT_RUN);
    return false;
}

/* Tries the registration that the environment asks for, and leaves it in `params`. */
static inline int probe_flexsc(struct flexsc_params *params, uint32_t cores[FLEXSC__MAX_CORES])
{
    if (flexsc__configure(params, cores, NULL))
        _exit(CANNOT_RUN);
    return try_to_register(params);
}

#endif
