// SPDX-License-Identifier: MIT
#include "survey.h"

#include <dirent.h>
#include <err.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "failure.h"
#include "notes.h"
#include "procfs.h"

enum {
    MAX_LIBRARIES = 16,
    MAX_LOOKS = 3,
    /* A bound on the list, which could be read as a cycle while it changes. */
    MAX_METERS = 8192
};

#define READ_TEXT(target, address, to) (read_text(target, address, to, sizeof(to)), tame(to))
#define COPY_TEXT(to, from) (snprintf(to, sizeof(to), "%.*s", (int)sizeof(to) - 1, from), tame(to))

/*
 * Replaces unsafe characters. Any process can choose these texts, and must not be able to send
 * escape sequences to the user's terminal.
 */
static void tame(char *text)
{
    for (; *text; text++)
        if (*text < ' ' || *text > '~' || *text == '"' || *text == '\\')
            *text = '?';
}

static void name_process(const struct target *target, struct row *row)
{
    char path[32], command[sizeof(row->command) + 1] = "";
    struct stat directory = {0};

    snprintf(path, sizeof(path), "/proc/%d/comm", target->pid);
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(command, 1, sizeof(command) - 1, file) : 0;

    /* Linux ends the name with a newline, and the name may have others. */
    if (length)
        command[length - 1] = '\0';
    if (file)
        fclose(file);
    COPY_TEXT(row->command, command);

    fstat(target->directory, &directory);
    const struct passwd *user = getpwuid(directory.st_uid);

    if (user)
        COPY_TEXT(row->user, user->pw_name);
    else
        snprintf(row->user, sizeof(row->user), "%u", directory.st_uid);
}

static struct row *add_row(struct survey *survey, const struct target *target)
{
    survey->rows = reallocarray(survey->rows, survey->count + 1, sizeof(*survey->rows));
    if (!survey->rows)
        err(EXIT_FAILURE, "cannot list the processes");
    struct row *row = &survey->rows[survey->count++];

    *row = (struct row){.pid = target->pid};
    name_process(target, row);
    return row;
}

static void add_unsupported(struct survey *survey, const struct target *target, const char *library,
                            const char *cause)
{
    struct row *row = add_row(survey, target);

    COPY_TEXT(row->library, library);
    COPY_TEXT(row->engine_reason, cause);
    COPY_TEXT(row->reason_code, UNSUPPORTED(cause).code);
    COPY_TEXT(row->reason, cause);
}

static struct usage read_meters(const struct target *target, const struct flexsc__meter *first)
{
    struct flexsc__meter meter = {.next = (struct flexsc__meter *)first};
    struct flexsc__counts counts;
    struct usage sum = {0};

    for (int i = 0; i < MAX_METERS && read_memory(target, meter.next, &meter, sizeof(meter)); i++) {
        if (!read_memory(target, meter.counts, &counts, sizeof(counts)))
            break;
        sum.posted += counts.posted;
        sum.reissued += counts.trapped;
        sum.waits += counts.waits;
        sum.plain += meter.plain_calls;
        sum.requests[false] += meter.requests[false];
        sum.requests[true] += meter.requests[true];
    }
    return sum;
}

static void add_library(struct survey *survey, const struct target *target, struct note note)
{
    struct flexsc__status status;
    char letter = 0;

    if (note.version != FLEXSC__STATUS_VERSION) {
        add_unsupported(survey, target, "?", "its library needs another version of flexsc-top");
        return;
    }
    /* While the linker is still mapping a library, this address may hold other bytes of it. */
    if (!read_memory(target, note.status, &status, sizeof(status)) ||
        !read_memory(target, status.library, &letter, 1) || !letter)
        return;

    struct row *row = add_row(survey, target);

    row->status = note.status;
    row->engine = status.choice.engine;
    row->usage = read_meters(target, status.meters);
    READ_TEXT(target, status.library, row->library);
    READ_TEXT(target, status.choice.reason, row->engine_reason);
    READ_TEXT(target, status.reason.code, row->reason_code);
    READ_TEXT(target, status.reason.text, row->reason);
}

/* A program that takes no preloaded library has only what its launcher left in the environment. */
static void add_from_environment(struct survey *survey, const struct target *target)
{
    static const char name[] = STANDS_ASIDE "=";
    FILE *environment = open_file_of(target, "environ");
    char *variable = NULL;
    size_t size = 0;

    if (!environment)
        return;
    while (getdelim(&variable, &size, '\0', environment) > 0) {
        if (strncmp(variable, name, strlen(name)) != 0)
            continue;
        const char *cause = split_off_cause(variable);

        if (cause)
            add_unsupported(survey, target, variable + strlen(name), cause);
        break;
    }
    free(variable);
    fclose(environment);
}

/* Returns -EAGAIN if the process has exited or become another program meanwhile. */
static int look_once(struct survey *survey, pid_t pid)
{
    struct note notes[MAX_LIBRARIES];
    struct target target;
    size_t before = survey->count;
    int error = open_target(&target, pid);

    if (error)
        return error;
    for (size_t i = 0, count = find_notes(&target, notes, MAX_LIBRARIES); i < count; i++)
        add_library(survey, &target, notes[i]);
    if (survey->count == before)
        add_from_environment(survey, &target);
    if (has_gone(&target)) {
        survey->count = before;
        error = -EAGAIN;
    }
    close_target(&target);
    return error;
}

int survey_process(struct survey *survey, pid_t pid)
{
    int error = -EAGAIN;

    /* An exec that comes as the process is being opened makes it seem to have no memory. */
    for (int i = 0; i < MAX_LOOKS && (error == -EAGAIN || error == -ESRCH); i++)
        error = look_once(survey, pid);
    return error == -EAGAIN ? 0 : error;
}

pid_t process_of(pid_t id)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/status", id);
    long pid = flexsc__read_field(path, "Tgid:");

    return pid > 0 ? (pid_t)pid : id;
}

bool has_row_for(const struct survey *survey, pid_t pid)
{
    for (size_t i = 0; i < survey->count; i++)
        if (survey->rows[i].pid == pid)
            return true;
    return false;
}

bool survey_all(struct survey *survey)
{
    DIR *processes = opendir("/proc");
    bool is_complete = true;

    if (!processes)
        err(EXIT_FAILURE, "/proc");
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        int error = pid ? survey_process(survey, pid) : 0;

        is_complete &= !error || error == -ESRCH;
    }
    closedir(processes);
    return is_complete;
}

/* A count can seem to fall while a library moves it from one meter to another. */
static uint64_t growth(uint64_t then, uint64_t now)
{
    return now > then ? now - then : 0;
}

struct usage usage_since(const struct survey *earlier, const struct row *row)
{
    const struct usage *now = &row->usage, *then = &(struct usage){0};

    for (size_t i = 0; i < earlier->count; i++)
        if (earlier->rows[i].pid == row->pid && earlier->rows[i].status == row->status)
            then = &earlier->rows[i].usage;
    return (struct usage){
        growth(then->posted, now->posted),
        growth(then->reissued, now->reissued),
        growth(then->waits, now->waits),
        growth(then->plain, now->plain),
        {growth(then->requests[false], now->requests[false]),
         growth(then->requests[true], now->requests[true])},
    };
}
