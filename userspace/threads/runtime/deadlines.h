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
/* Returns the deadline on CLOCK_MONOTONIC, or NEVER if a wait on a carrier cannot last so long. */
uint64_t wake_time(const struct deadline *deadline);

/*
 * Returns the CPU time that a thread has used on carriers, which its kernel clock leaves out. Do
 * not call this from inside the runtime.
 */
uint64_t time_on_carriers(pid_t tid);

#pragma GCC visibility pop

#endif
