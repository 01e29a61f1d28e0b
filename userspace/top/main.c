// SPDX-License-Identifier: MIT
/* flexsc-top: its options, and the round of surveys and reports. */
#include <err.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "clock.h"
#include "output.h"

#define USAGE "usage: flexsc-top [--json] [-d SECONDS] [-n COUNT] [PID]...\n"
#define CLEAR_SCREEN "\033[H\033[J"

enum {
    BAD_USAGE = 2,
    DEFAULT_DELAY_S = 2,
    LONGEST_DELAY_S = 86400
};

struct options {
    struct timespec delay;
    int count; /* of reports, or 0 for no limit */
    bool json, redraws;
    char **pids; /* ends with NULL */
};

static int positive(const char *what, const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);

    if (*end || number < 1 || number > INT_MAX)
        errx(BAD_USAGE, "%s is \"%s\", but must be a whole number above 0", what, text);
    return (int)number;
}

static struct timespec delay_of(const char *text)
{
    char *end;
    double seconds = strtod(text, &end);

    if (*end || !(seconds > 0 && seconds <= LONGEST_DELAY_S))
        errx(BAD_USAGE, "SECONDS is \"%s\", but must be above 0 and at most %d", text,
             LONGEST_DELAY_S);
    return to_timespec((uint64_t)(seconds * NS_PER_S));
}

static struct options read_options(int argc, char **argv)
{
    static const struct option names[] = {
        {"count", required_argument, NULL, 'n'},
        {"delay", required_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},
        {"json", no_argument, NULL, 'j'},
        {0},
    };
    struct options options = {.delay.tv_sec = DEFAULT_DELAY_S};
    bool has_delay = false;

    for (int letter; (letter = getopt_long(argc, argv, "d:hjn:", names, NULL)) != -1;) {
        switch (letter) {
        case 'd':
            options.delay = delay_of(optarg);
            has_delay = true;
            break;
        case 'j':
            options.json = true;
            break;
        case 'n':
            options.count = positive("COUNT", optarg);
            break;
        case 'h':
            fputs(USAGE "Shows what FlexSC does for each process. See flexsc-top(1).\n", stdout);
            exit(EXIT_SUCCESS);
        default:
            fputs(USAGE, stderr);
            exit(BAD_USAGE);
        }
    }
    options.pids = argv + optind;
    options.redraws = !options.count && !options.json && isatty(STDOUT_FILENO);
    if (!options.count && !options.redraws && !has_delay)
        options.count = 1;
    return options;
}

/* Returns whether any of the processes could be read. It sets `status` if one has no row. */
static bool survey_named(struct survey *survey, char **pids, int *status)
{
    bool has_read_any = false;

    for (; *pids; pids++) {
        pid_t pid = process_of(positive("PID", *pids));
        int error = has_row_for(survey, pid) ? 0 : survey_process(survey, pid);

        has_read_any |= !error;
        if (has_row_for(survey, pid))
            continue;
        warnx("%s: %s", *pids, error ? strerror(-error) : "it does not use FlexSC");
        *status = EXIT_FAILURE;
    }
    return has_read_any;
}

int main(int argc, char **argv)
{
    const struct options options = read_options(argc, argv);
    struct survey earlier = {0};
    int status = EXIT_SUCCESS;

    for (long reports = 1;; reports++) {
        struct survey survey = {0};
        bool is_complete = *options.pids || survey_all(&survey);

        if (options.redraws && (fputs(CLEAR_SCREEN, stdout) < 0 || fflush(stdout)))
            err(EXIT_FAILURE, "standard output");
        bool has_read_any = survey_named(&survey, options.pids, &status);
        /* Go on while a process can be read: after an exec, it has no row for a moment. */
        bool is_in_vain = *options.pids && !(reports == 1 ? survey.count : has_read_any);

        (options.json ? print_json : print_table)(&earlier, &survey);
        if (fflush(stdout))
            err(EXIT_FAILURE, "standard output");
        if (!is_complete && (reports == 1 || options.redraws))
            warnx("processes that you may not debug are left out");

        free(earlier.rows);
        earlier = survey;
        if (reports == options.count || is_in_vain)
            break;
        nanosleep(&options.delay, NULL);
    }
    free(earlier.rows);
    return status;
}
