/* SPDX-License-Identifier: MIT */
/* The runtime's lock. It sleeps in the kernel, since its holder may share the waiter's core. */
#ifndef THREADS_LOCK_H
#define THREADS_LOCK_H

#include <linux/futex.h>

#include "raw.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define EXCHANGE(place, value) __atomic_exchange_n(&(place), value, __ATOMIC_SEQ_CST)
#define CHANGE(place, from, to) __sync_bool_compare_and_swap(&(place), from, to)

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

enum {
    UNLOCKED,
    LOCKED,
    CONTENDED
};

void lock_contended(int *word);

static inline void kernel_wait(int *word, int value)
{
    RAW(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL);
}

static inline void kernel_wake(int *word)
{
    RAW(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1);
}

static inline void lock(int *word)
{
    if (unlikely(!CHANGE(*word, UNLOCKED, LOCKED)))
        lock_contended(word);
}

void unlock_contended(int *word);

static inline void unlock(int *word)
{
    if (unlikely(EXCHANGE(*word, UNLOCKED) == CONTENDED))
        unlock_contended(word);
}

#endif
