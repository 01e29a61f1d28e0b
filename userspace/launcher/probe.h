/* SPDX-License-Identifier: MIT */
/* Start-up checks that the launchers share with their libraries, which can be preloaded by hand. */
#ifndef PROBE_H
#define PROBE_H

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "config.h"
#include "failure.h"
#include "sandbox.h"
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

/* Reads FLEXSC_STATS. Returns false if the path is too long. */
static inline bool find_stats_path(struct flexsc__stats_file *file)
{
    return flexsc__read_path("FLEXSC_STATS", file->path) == 0;
}

/*
 * Whether this process should print warnings. Under a launcher only the command does, and not the
 * many processes that it may start.
 */
static inline bool speaks_for_itself(void)
{
    return !getenv(COMMAND_PID) || is_the_command();
}

/* Returns the engine that FLEXSC_ENGINE names, if any. It exits if the name is bad. */
static inline enum flexsc__engine named_engine(void)
{
    enum flexsc__engine engine = FLEXSC__NO_ENGINE;

    if (flexsc__read_engine(&engine))
        _exit(CANNOT_RUN);
    return engine;
}

/* Returns `cause`, the reason why an engine cannot run, or exits if the user named that engine. */
static inline const char *unless_named(const char *name, const char *cause)
{
    if (!cause || !named_engine() || !speaks_for_itself())
        return cause;
    flexsc__say(name, "cannot start the engine that FLEXSC_ENGINE names", cause);
    _exit(CANNOT_RUN);
}

/* Finds the engine that would run a core with `params`. It exits if the user's settings are bad. */
static inline struct flexsc__choice
try_engines(const char *name, const struct flexsc_params *params, enum flexsc__engine named)
{
    struct flexsc__choice choice;
    struct flexsc__core core;
    int error = flexsc__open_on_best(&core, params, named, &choice);

    if (error == -EINVAL) {
        flexsc__say(name, "cannot start FlexSC", choice.reason);
        _exit(CANNOT_RUN);
    }
    if (!error)
        flexsc__core_close(&core);
    return choice;
}

/*
 * Says why a program runs as it would without `name`, or exits if FLEXSC_REQUIRE forbids that.
 * `subject` may be NULL. The statistics get `cause` alone, which therefore needs no escaping.
 */
static inline void run_plainly(const char *name, const char *subject, const char *cause)
{
    struct flexsc__stats_file file = {0};

    if (flexsc_is_required() || speaks_for_itself())
        dprintf(STDERR_FILENO, "%s: %s: %s%s%s\n", name,
                flexsc_is_required() ? "cannot start FlexSC" : "running without FlexSC",
                subject ?: "", subject ? ": " : "", cause);
    if (flexsc_is_required())
        _exit(CANNOT_RUN);

    const struct flexsc__report report = {.choice.reason = cause, .reason = UNSUPPORTED(cause)};

    if (find_stats_path(&file) && *file.path)
        flexsc__write_stats(&file, flexsc__append_stats, &(struct flexsc__draft){0}, &report);
}

#endif
