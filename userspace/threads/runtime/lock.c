// SPDX-License-Identifier: MIT
#include "lock.h"

enum {
    SPINS = 200
};

void lock_contended(int *word)
{
    for (int i = 0; i < SPINS; i++) {
        if (LOAD(*word) == UNLOCKED && CHANGE(*word, UNLOCKED, LOCKED))
            return;
        __builtin_ia32_pause();
    }
    while (EXCHANGE(*word, CONTENDED) != UNLOCKED)
        kernel_wait(word, CONTENDED);
}

void unlock_contended(int *word)
{
    kernel_wake(word);
}
