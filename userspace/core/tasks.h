/* SPDX-License-Identifier: MIT */
/* Threads that libc does not know of, and calls that a signal can cut short. */
#ifndef FLEXSC_TASKS_H
#define FLEXSC_TASKS_H

#include <signal.h>

#include "core.h"

/* The signal that interrupts calls. glibc hides it from the program, which cannot block it. */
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

/* Sets the calling thread's signal mask, and returns the old one. */
uint64_t flexsc__set_mask(uint64_t mask);
/*
 * Runs `run` on a clone of the caller that has every signal blocked. Returns 0 or a negative error
 * number.
 */
int flexsc__start_task(struct flexsc__task *task, void *stack_top, void (*run)(void *), void *data);
/* Waits for the task to exit. Its stack may then be reused. */
void flexsc__await_task(struct flexsc__task *task);

/* The result of a call that was cut short at a point where SA_RESTART would restart it. */
#define FLEXSC__RESTART (-512)

/*
 * Makes a call that flexsc__break_call() can cut short. Returns FLEXSC__RESTART without making it
 * if `*stop` is already set. `stop` may be NULL.
 */
long flexsc__make_breakable(const struct flexsc__call *call, const int *stop);
/*
 * For a signal handler: makes an interrupted flexsc__make_breakable() return FLEXSC__RESTART,
 * unless its call has already returned.
 */
void flexsc__break_call(ucontext_t *context);

/* The sa_restorer of our handlers. A carrier may trap only from this library, not from libc's. */
void flexsc__restorer(void);

#endif
