// SPDX-License-Identifier: MIT
#include "output.h"

#include <inttypes.h>
#include <stdio.h>

#define COLUMNS "%7s %-10.10s %-15s %-14s %-6s %11s %6s %6s%s%s%s\n"

struct ratio {
    uint64_t part, whole;
};

/* A launcher's library counts a reissued call among the plain ones. libflexsc sees no others. */
static struct ratio share_posted(const struct usage *usage)
{
    uint64_t requests = usage->requests[false] + usage->requests[true];
    uint64_t ran = usage->posted > usage->reissued ? usage->posted - usage->reissued : 0;
    uint64_t trapped = usage->plain > usage->reissued ? usage->plain : usage->reissued;

    return requests ? (struct ratio){usage->requests[true], requests}
                    : (struct ratio){ran, ran + trapped};
}

static struct ratio mean_batch(const struct usage *usage)
{
    return (struct ratio){usage->posted, usage->posted ? usage->waits : 0};
}

struct cell {
    char text[32];
};

static struct cell cell_of(struct ratio ratio, double scale, int decimals, const char *unit,
                           const char *if_none)
{
    struct cell cell;

    if (ratio.whole)
        snprintf(cell.text, sizeof(cell.text), "%.*f%s", decimals,
                 scale * (double)ratio.part / (double)ratio.whole, unit);
    else
        snprintf(cell.text, sizeof(cell.text), "%s", if_none);
    return cell;
}

void print_table(const struct survey *earlier, const struct survey *survey)
{
    printf(COLUMNS, "PID", "USER", "COMMAND", "LIBRARY", "ENGINE", "POSTED", "SHARE", "BATCH", "  ",
           "", "REASON");
    for (size_t i = 0; i < survey->count; i++) {
        const struct row *row = &survey->rows[i];
        const struct usage usage = usage_since(earlier, row);
        const char *reason = *row->reason ? row->reason : row->engine_reason;
        char pid[16], posted[24];

        snprintf(pid, sizeof(pid), "%d", row->pid);
        snprintf(posted, sizeof(posted), "%" PRIu64, usage.posted);
        printf(COLUMNS, pid, row->user, row->command, row->library,
               flexsc__engine_name(row->engine), posted,
               cell_of(share_posted(&usage), 100, 0, "%", "-").text,
               cell_of(mean_batch(&usage), 1, 1, "", "-").text, *reason ? "  " : "",
               *reason && !*row->reason ? "engine: " : "", reason);
    }
}

void print_json(const struct survey *earlier, const struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++) {
        const struct row *row = &survey->rows[i];
        const struct usage usage = usage_since(earlier, row);

        printf("{\"pid\": %d, \"user\": \"%s\", \"command\": \"%s\", \"library\": \"%s\", ",
               row->pid, row->user, row->command, row->library);
        printf("\"posted_calls\": %" PRIu64 ", \"reissued_calls\": %" PRIu64 ", \"waits\": %" PRIu64
               ", \"share_posted\": %s, \"mean_batch\": %s, ",
               usage.posted, usage.reissued, usage.waits,
               cell_of(share_posted(&usage), 1, 4, "", "null").text,
               cell_of(mean_batch(&usage), 1, 2, "", "null").text);
        printf("\"engine\": \"%s\", \"engine_reason\": \"%s\", \"reason_code\": \"%s\", "
               "\"reason\": \"%s\"}\n",
               flexsc__engine_name(row->engine), row->engine_reason, row->reason_code, row->reason);
    }
}
