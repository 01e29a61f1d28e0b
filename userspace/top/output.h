/* SPDX-License-Identifier: MIT */
/* The two forms of a report. Each shows what has happened since the earlier survey. */
#ifndef TOP_OUTPUT_H
#define TOP_OUTPUT_H

#include "survey.h"

void print_table(const struct survey *earlier, const struct survey *survey);
void print_json(const struct survey *earlier, const struct survey *survey);

#endif
