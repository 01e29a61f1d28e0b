/* SPDX-License-Identifier: MIT */
/* Signals, and the program's handlers. */
#ifndef THREADS_SIGNALS_H
#define THREADS_SIGNALS_H

#include "thread.h"

#pragma GCC visibility push(hidden)

/* glibc keeps these two signals from the program, so the runtime can share them. */
#define SIGCANCEL 32
#define SIGSETXID FLEXSC__SIGNAL
#define SIGKICK SIGSETXID /* interrupts a carrier */

#define FAULTS                                                                            \
    (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGILL) | \
     SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGSYS))

/* signals.c */
void send_to_self(const siginfo_t *info);
void on_signal(int sig, siginfo_t *info, void *context);
/* Sends the stand-in for the held signal, and returns the mask that lets only that in. */
uint64_t release_held(struct thread *thread);
void deliver_held(struct thread *thread);
/* Returns RESTART or -EINTR for a call that the held signal interrupted, as SA_RESTART says. */
long restart_or_fail(const struct thread *thread);
void raise_at_home(struct thread *thread, int sig);

/* actions.c */
void wrap_handlers(void);
struct action action_for(int sig);
bool is_ignored(int sig);
/* Returns the set of signals for which the program has a handler. */
uint64_t handled_signals(void);
/* Restores the default action. With `quietly` it makes no call, and on_signal() emulates that. */
void reset_action(int sig, bool quietly);

#pragma GCC visibility pop

#endif
