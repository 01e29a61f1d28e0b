/* SPDX-License-Identifier: MIT */
/* The assembly code, and the stubs that lead into it. */
#ifndef THREADS_ENTRY_H
#define THREADS_ENTRY_H

#include "thread.h"

#pragma GCC visibility push(hidden)

/* entry.S */
void intercept(void);
/* The address in intercept() from which thread.site has been set. */
extern const char intercept_noted[];
/* Runs in place of a `syscall` that creates a process, and re-enters intercept() after EAGAIN. */
extern char spawn[];
long make_unless_signalled(const struct flexsc__call *call, const struct thread *thread);
extern const char window_start[], window_end[], window_closed[];
long clone_thread(const struct flexsc__call *call);
/*
 * Sets the signal mask with rt_sigreturn(). A seccomp filter that lets handlers return allows that
 * call, even if it forbids sigprocmask().
 */
void set_mask_by_return(uint64_t mask);
_Noreturn void return_from_signal(ucontext_t *context);

/* dispatch.c: a bit for each call that a thread with allowance left may make without dispatch(). */
extern uint32_t traps_at_home[NR_ROUTES / 32];
void find_plain_calls(void);
void let_trap_at_home(uint32_t nr, bool lets);

/* switch.S */
void switch_context(void **save, void *to);
void resume_context(void);
/*
 * Saves the thread's context, makes the call `wake` unless that is NULL, and puts the home to
 * sleep. It returns wherever the thread is next resumed.
 */
void sleep_at_home(struct thread *thread, const struct flexsc__call *wake);

/* The loader fills in the stubs. The library is close enough to libc for a 32-bit jump. */
enum {
    MAX_STUBS = 1024
};

struct stub {
    uint8_t code[56];
    char *site;
};

extern struct stub stubs[MAX_STUBS];

#pragma GCC visibility pop

#endif
