/* SPDX-License-Identifier: MIT */
/*
 * Ordinary pthreads programs, which the harness runs under flexsc-threads. A thread that stayed at
 * home would pass most of them, so they also check that it did not.
 */
#ifndef TEST_THREADS_H
#define TEST_THREADS_H

#include <pthread.h>
#include <stdatomic.h>

#include "../support/test.h"

pthread_t start_thread(void *(*body)(void *), void *argument);
void *join_thread(pthread_t thread);
/* Each gets its number as the argument. */
void run_threads(void *(*body)(void *), long count);

/* Makes a call, and checks that it was posted. The thread is on a carrier afterwards. */
void roam(void);
/* Calls are made at home while the last carriers end. This returns once there are new ones. */
void await_carriers(void);
/* A barrier for `count` threads, to be used once. They leave it from the carriers, together. */
void gather_on_carriers(long count);
/* Checks that the thread's calls are not posted. No other thread may be making any. */
void check_stays_home(void);
long calls_that_waited(void);
/* Returns once the thread waits in a posted call. */
pthread_t start_blocked(void *(*body)(void *), void *argument);

/* Runs `body` in a child, whose line in $FLEXSC_STATS statistic() then reads. */
void with_statistics(void (*body)(void));
long statistic(const char *name);
/* The traps of one call, or with -1 of all, since any process first called count_traps(). */
long traps(long nr);
/* Returns false on the user engine, which traps for every call and needs no kernel that counts. */
bool count_traps(void);

/* Counts the tasks of this process whose status in /proc has both texts. */
long tasks_with(const char *text, const char *other_text);

void handle(int sig, void (*handler)(int), int flags);
void use_one_core(void);
long cores(void);

#endif
