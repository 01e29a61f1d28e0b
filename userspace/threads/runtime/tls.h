/* SPDX-License-Identifier: MIT */
/* Switching thread-local storage. */
#ifndef THREADS_TLS_H
#define THREADS_TLS_H

#include "carrier.h"

#pragma GCC visibility push(hidden)

void assign_selector(struct thread *thread);
void release_selector(struct thread *thread);
void forget_selectors(void);
void load_tls_slowly(struct carrier *carrier, const struct thread *thread);

static inline uintptr_t thread_pointer(const struct thread *thread)
{
    return (uintptr_t)thread - settings.tls_offset;
}

static inline void load_tls(struct carrier *carrier, const struct thread *thread)
{
    if (thread->selector) {
        __asm__ volatile("mov %0, %%fs" : : "m"(thread->selector));
        carrier->fs_base = 0;
    } else if (settings.tls_mode == TLS_FSGSBASE) {
        __asm__ volatile("wrfsbase %0" : : "r"(thread_pointer(thread)));
    } else {
        load_tls_slowly(carrier, thread);
    }
}

#pragma GCC visibility pop

#endif
