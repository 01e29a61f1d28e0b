/* SPDX-License-Identifier: MIT */
/* Signals, and the program's handlers. */
#ifndef THREADS_SIGNALS_H
#define THREADS_SIGNALS_H

#include "thread.h"

#pragma GCC visibility push(hidden)

/* glibc keeps these two signals from the program, so the runtime can share them. */
#define SIGCANCEL 32
#define SIGSETXID FLEXSC__SIGNAL
#define SIGKICK SIGSETXID /* on a carrier */

#define FAULTS                                                                            \
    (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGILL) | \
     SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGSYS))

/* signals.c */
void send_to_self(const siginfo_t *info);
void on_signal(int sig, siginfo_t *info, void *context);
/* Returns the mask under which the held signal will be delivered. */
uint64_t release_held(struct thread *thread);
void deliver_held(struct thread *thread);
/* What a call that SA_RESTART covers yields when the held signal interrupts it. */
long restart_or_fail(const struct thread *thread);
void raise_at_home(struct thread *thread, int sig);

/* actions.c */
void wrap_handlers(void);
struct action action_for(int sig);
bool is_ignored(int sig);
/* The set of those for which the program has a handler. */
uint64_t handled_signals(void);
/* With `quietly` it makes no call, and on_signal() stands in for the default action. */
void reset_action(int sig, bool quietly);

#pragma GCC visibility pop

#endif
