/* SPDX-License-Identifier: MIT */
/* For the launchers, and for their libraries, which can be preloaded by hand. */
#ifndef PROBE_H
#define PROBE_H

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "config.h"
#include "failure.h"
#include "statsline.h"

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

/* Returns false if it is too long. */
static inline bool find_stats_path(char absolute[PATH_MAX])
{
    return flexsc__read_path("FLEXSC_STATS", absolute) == 0;
}

/* /proc comes first, because a filter may kill for the prctl() that tells the same. */
static inline bool has_seccomp_filter(void)
{
    const char label[] = "\nSeccomp:\t";
    char status[4096];
    int fd = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, status, sizeof(status));
    const char *line = length > 1 ? memmem(status, length - 1, label, sizeof(label) - 1) : NULL;

    close(fd);
    return line ? line[sizeof(label) - 1] != '0' : prctl(PR_GET_SECCOMP) > 0;
}

/* Returns why the kernel refuses it, or NULL. It exits if the fault is in the user's settings. */
static inline const char *why_not_registered(const char *name, const struct flexsc_params *params)
{
    struct flexsc__core core;
    int error = flexsc__core_open(&core, params);

    if (error == -EINVAL) {
        flexsc__say(name, "cannot start FlexSC", why_not(error));
        _exit(CANNOT_RUN);
    }
    if (!error)
        flexsc__core_close(&core);
    return error ? why_not(error) : NULL;
}

/* The same for FlexSC-Threads. It leaves the registration that the environment asks for in
 * `params`. */
static inline const char *why_no_carriers(struct flexsc_params *params,
                                          uint32_t cores[FLEXSC__MAX_CORES])
{
    if (flexsc__configure(params, cores, NULL))
        _exit(CANNOT_RUN);
    if (has_seccomp_filter())
        return "it has a seccomp filter, which may kill for the calls that FlexSC-Threads makes";
    return why_not_registered("flexsc-threads", params);
}

/*
 * Says why a program runs as it would without `name`, or exits if FLEXSC_REQUIRE forbids that.
 * `subject` may be NULL. The statistics get `cause` alone, which therefore needs no escaping.
 */
static inline void run_plainly(const char *name, const char *subject, const char *cause)
{
    char path[PATH_MAX] = "";

    /* The command has spoken for the many processes that it may start. */
    if (flexsc_is_required() || !getenv(COMMAND_PID) || is_the_command())
        dprintf(STDERR_FILENO, "%s: %s: %s%s%s\n", name,
                flexsc_is_required() ? "cannot start FlexSC" : "running without FlexSC",
                subject ?: "", subject ? ": " : "", cause);
    if (flexsc_is_required())
        _exit(CANNOT_RUN);

    int fd = find_stats_path(path) && *path ? flexsc__open_stats(path) : -1;

    if (fd >= 0) {
        const struct flexsc__field more[] = {
            {.name = "reason_code", .text = UNSUPPORTED(cause).code},
            {.name = "reason", .text = cause},
            {0},
        };

        flexsc__append_stats(fd, &(struct flexsc__draft){0}, &(struct flexsc__counts){0}, more);
        close(fd);
    }
}

#endif
