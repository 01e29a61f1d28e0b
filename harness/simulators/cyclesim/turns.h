/* SPDX-License-Identifier: MIT */
/* Keeps the cores' clocks together, and makes them the guest's time. */
#ifndef CYCLESIM_TURNS_H
#define CYCLESIM_TURNS_H

#include "machine.h"

/* A core whose clock has reached its limit must call turns_check() before it goes on. */
extern uint64_t turns_limits[MAX_CORES];
/* The core that is running. */
extern unsigned turns_core;

/* Takes over QEMU's clock, or returns false. Call it once QEMU has made its cores. */
bool turns_start(void);
void turns_check(unsigned core);
void turns_halt(unsigned core);
void turns_note_ipi(unsigned core);
/* Returns the machine's time in slots, which never goes back. */
uint64_t turns_now(void);
int64_t turns_now_ns(void);

#endif
