/* SPDX-License-Identifier: MIT */
/*
 * The test suites. `test-SUITE NAME` runs one test, which fails unless it used FlexSC.
 *
 * The harness finds the tests by these macros, and repeats each TEST with
 * several values of FLEXSC_CORES and FLEXSC_PARK.
 */
#ifndef TEST_H
#define TEST_H

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void add_test(const char *name, void (*run)(void));

#define TEST(name)                                            \
    static void name(void);                                   \
    __attribute__((constructor)) static void add_##name(void) \
    {                                                         \
        add_test(#name, name);                                \
    }                                                         \
    static void name(void)

/* These are about what only one engine has. */
#define TEST_KERNEL TEST
#define TEST_USER TEST
/* Chooses its own cores and flags, so it runs once, on four cores. */
#define TEST_ONCE TEST
/* Needs the debug kernel's fault injection. */
#define TEST_DEBUG TEST
/* Runs on FlexSC-Threads with its defaults. The others have it post every call. */
#define TEST_ADAPTIVE TEST
/* Needs a CPU with protection keys. */
#define TEST_PKEYS TEST
/* Fails if the machine stalls, so it runs on a clock that counts instructions, with the defaults.
 */
#define TEST_STEADY TEST

_Noreturn void fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s (errno %d)", #condition, errno))

#define COMPARE(left, op, right)                                                   \
    do {                                                                           \
        long left_ = (long)(left), right_ = (long)(right);                         \
        if (!(left_ op right_))                                                    \
            FAIL("%s " #op " %s, with %ld and %ld", #left, #right, left_, right_); \
    } while (0)
#define EQUAL(left, right) COMPARE(left, ==, right)

/* For a call that returns -1 and sets errno. Yields its result. */
#define OK(call) check_call((long)(call), __FILE__, __LINE__, #call)
long check_call(long result, const char *file, int line, const char *text);
#define FAILS_WITH(call, error) EQUAL((call) == -1 ? errno : 0, error)

/* The harness's time limit ends a test in which the condition never comes true. */
#define EVENTUALLY(condition) \
    while (!(condition))      \
    usleep(2000)

#define LENGTH(array) (sizeof(array) / sizeof(__typeof__(*(array))))

/* A linear congruential generator, with Knuth's constants. The high bits are the good ones. */
static inline uint32_t below(uint64_t *state, uint64_t limit)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*state >> 32) % limit);
}

/* The state for another generator. Twins that each get a copy of it draw the same. */
static inline uint64_t split(uint64_t *state)
{
    return below(state, UINT32_MAX) * 0x9E3779B97F4A7C15U;
}

/* system.c */
void write_file(const char *path, const char *text);
/* Into a buffer that the next call reuses. */
const char *read_file(const char *path);
/* The number after `label` in the file. */
long read_number(const char *path, const char *label);
long environment_number(const char *name, long otherwise);
/* Limits on tasks and signals count a user's across the machine, where other tests may run too. */
uid_t unused_user(void);
bool on_user_engine(void);
/* From /proc/flexsc/stats, or on the user engine from $FLEXSC_COUNTERS. */
long counter(const char *name);
long live_syscall_threads(void);

/* Runs `body` in a child, which then exits with 0. */
pid_t start_child(void (*body)(void));
/* Returns its wait status. */
int reap_child(pid_t child);
void in_child(void (*body)(void));
/* Restores the value even if the test fails, since later tests share the guest. */
void with_sysctl(const char *path, const char *value, void (*body)(void));

/* It passes over that of $FLEXSC_STATS. */
int highest_descriptor(void);

int tcp_listener(void);
int tcp_connect(int listener);
void tcp_pair(int fds[2]);
/* Makes /sys/fs/cgroup/`name`, with controllers on. Returns the path of `file` in it. */
const char *cgroup_file(const char *name, const char *file);

#endif
