/* SPDX-License-Identifier: MIT */
/* Threads that libc does not know of, and calls that a signal can cut short. */
#ifndef FLEXSC_TASKS_H
#define FLEXSC_TASKS_H

#include <signal.h>

#include "core.h"

/* glibc keeps this signal from the program, and lets no thread block it. */
#define FLEXSC__SIGNAL 33
#define SIGNAL_BIT(sig) (1UL << ((sig)-1))

/* The kernel's struct sigaction. */
struct action {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

#define SA_RESTORER 0x04000000

struct flexsc__task {
    pid_t tid;
    int alive;
};

/* Returns the old mask. */
uint64_t flexsc__set_mask(uint64_t mask);
/* The task is a clone of the caller, with every signal blocked. Returns 0 or an error number. */
int flexsc__start_task(struct flexsc__task *task, void *stack_top, void (*run)(void *), void *data);
/* Its stack is free once this has returned. */
void flexsc__await_task(struct flexsc__task *task);

/* What a call yields that was cut short where SA_RESTART would have begun it again. */
#define FLEXSC__RESTART (-512)

/* Traps, unless `*stop` is set first. `stop` may be NULL. */
long flexsc__make_breakable(const struct flexsc__call *call, const int *stop);
/* For a signal's handler. If the task is in such a call, that yields FLEXSC__RESTART. */
void flexsc__break_call(ucontext_t *context);

/* Carriers may trap only from the library, so libc's way back from a handler will not do. */
void flexsc__restorer(void);

#endif
