// SPDX-License-Identifier: MIT
#include "sandbox.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "procfs.h"

enum {
    NR_CALLS = 1024
};

static bool forbidden[NR_CALLS];

/* /proc comes first, because a filter may kill for the prctl() that tells the same. */
bool flexsc__has_filter(void)
{
    long mode = flexsc__read_field("/proc/thread-self/status", "Seccomp:");

    return (mode >= 0 ? mode : RAW(SYS_prctl, PR_GET_SECCOMP)) > 0;
}

bool flexsc__is_forbidden(unsigned nr)
{
    return __atomic_load_n(&forbidden[nr], __ATOMIC_RELAXED);
}

static _Noreturn void make_trials(const struct flexsc__trial *trials, size_t count,
                                  volatile size_t *next)
{
    /* If a filter kills this child, it must leave no core dump. */
    RAW(SYS_prctl, PR_SET_DUMPABLE, 0);
    for (; *next < count; ++*next)
        RAW(trials[*next].nr, trials[*next].first, -1, -1, -1, -1, -1);
    RAW(SYS_exit_group, 0);
    __builtin_unreachable();
}

/* The child sends no SIGCHLD, so the program's own waits never see it. It runs no handler. */
static bool run_child(const struct flexsc__trial *trials, size_t count, volatile size_t *next)
{
    uint64_t all = UINT64_MAX, mask;

    RAW(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof(mask));
    long child = RAW(SYS_clone, 0);

    if (!child)
        make_trials(trials, count, next);
    if (child > 0)
        RAW(SYS_wait4, child, NULL, __WCLONE, NULL);
    RAW(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
    return child > 0;
}

bool flexsc__try_calls(const struct flexsc__trial *trials, size_t count)
{
    long page =
        RAW(SYS_mmap, 0, sizeof(size_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
    volatile size_t *next = (size_t *)page;
    bool known = page > 0;

    while (known && *next < count && (known = run_child(trials, count, next)) && *next < count)
        __atomic_store_n(&forbidden[trials[(*next)++].nr], true, __ATOMIC_RELAXED);
    if (page > 0)
        RAW(SYS_munmap, page, sizeof(size_t));
    return known;
}
