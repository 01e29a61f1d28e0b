/* SPDX-License-Identifier: MIT */
/* Deadlines, and threads' CPU clocks. */
#ifndef THREADS_DEADLINES_H
#define THREADS_DEADLINES_H

#include "clock.h"
#include "thread.h"

#pragma GCC visibility push(hidden)

struct deadline {
    uint64_t ns;
    clockid_t clock;
};

bool read_deadline(struct deadline *deadline, uint64_t address, clockid_t clock, bool absolute);
bool has_passed(const struct deadline *deadline);
/* The deadline on CLOCK_MONOTONIC, or NEVER if it lies beyond the longest wait on a carrier. */
uint64_t wake_time(const struct deadline *deadline);

/* What the kernel's clock of that thread leaves out. Not for use inside the runtime. */
uint64_t time_on_carriers(pid_t tid);

#pragma GCC visibility pop

#endif
