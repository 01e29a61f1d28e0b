/* SPDX-License-Identifier: MIT */
/* $FLEXSC_TRACE: a line for each call that strace cannot see. */
#ifndef FLEXSC_TRACE_H
#define FLEXSC_TRACE_H

#include <linux/limits.h>
#include <stdbool.h>

struct flexsc__call;
struct flexsc_entry;

/* flexsc__read_trace() sets these. With no path, the lines go to standard error. */
extern bool flexsc__tracing __attribute__((visibility("hidden")));
extern char flexsc__trace_path[PATH_MAX];

/* `note` may be NULL. */
void flexsc__trace_call(const struct flexsc__call *call, long result, const char *note);
void flexsc__trace_entry(const struct flexsc_entry *entry);

#endif
