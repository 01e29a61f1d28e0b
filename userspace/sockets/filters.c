// SPDX-License-Identifier: MIT
#include "filters.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdarg.h>

#include "core.h"
#include "libc.h"
#include "probe.h"
#include "process.h"
#include "raw.h"

enum {
    NR_CALLS = 512
};

static struct flexsc_notice notice;
static atomic_bool may_kill[NR_CALLS];
static atomic_int being_installed;
static bool inherited;

void watch_for_filters(void)
{
    inherited = flexsc__has_filter();
    if (!inherited)
        flexsc__set_notice(&notice);
}

bool known_filter_may_kill_for(int nr)
{
    return being_installed || may_kill[nr];
}

bool has_inherited_filter(void)
{
    return inherited;
}

bool has_unread_filter(void)
{
    return __atomic_load_n(&notice.any_thread, __ATOMIC_RELAXED);
}

/*
 * Runs a filter for one call number. A filter that looks at more than the number and the
 * architecture is assumed to kill.
 */
static uint32_t verdict_on(const struct sock_filter *step, uint32_t nr)
{
    for (uint32_t value = 0;; step++) {
        switch (step->code) {
        case BPF_LD | BPF_W | BPF_ABS:
            if (step->k > offsetof(struct seccomp_data, arch))
                return SECCOMP_RET_KILL_PROCESS;
            value = step->k ? AUDIT_ARCH_X86_64 : nr;
            break;
        case BPF_JMP | BPF_JA:
            step += step->k;
            break;
        case BPF_JMP | BPF_JEQ | BPF_K:
            step += value == step->k ? step->jt : step->jf;
            break;
        case BPF_JMP | BPF_JGE | BPF_K:
            step += value >= step->k ? step->jt : step->jf;
            break;
        case BPF_JMP | BPF_JGT | BPF_K:
            step += value > step->k ? step->jt : step->jf;
            break;
        case BPF_JMP | BPF_JSET | BPF_K:
            step += value & step->k ? step->jt : step->jf;
            break;
        case BPF_RET | BPF_K:
            return step->k & SECCOMP_RET_ACTION_FULL;
        default:
            return SECCOMP_RET_KILL_PROCESS;
        }
    }
}

/*
 * Records the calls that a filter may kill for. The kernel has accepted the program, so it is
 * readable and it terminates. NULL stands for strict mode.
 */
static void read_filter(const struct sock_fprog *program)
{
    for (uint32_t nr = 0; nr < NR_CALLS; nr++) {
        uint32_t verdict = program ? verdict_on(program->filter, nr) : SECCOMP_RET_KILL_PROCESS;

        if (verdict != SECCOMP_RET_ALLOW && verdict != SECCOMP_RET_ERRNO)
            may_kill[nr] = true;
    }
}

static long install(long nr, const long *a, bool strict, long program)
{
    bool had_unread = has_unread_filter();

    before_filter();
    being_installed++;
    long result = LIBC(syscall)(nr, a[0], a[1], a[2], a[3], a[4]);

    if (result >= 0)
        read_filter(strict ? NULL : (const struct sock_fprog *)program);
    __atomic_store_n(&notice.any_thread, had_unread, __ATOMIC_RELAXED);
    being_installed--;
    return result;
}

/* Whether a prctl() installs a filter. Libraries pass a NULL filter to probe for support. */
static bool prctl_installs(const long *a)
{
    return (int)a[0] == PR_SET_SECCOMP && (a[1] == SECCOMP_MODE_STRICT || a[2]);
}

/* Like libc's syscall(), this reads the last argument from the stack even if none was passed. */
__attribute__((no_sanitize_address)) static void take_arguments(long *arguments, int count,
                                                                va_list list)
{
    for (int i = 0; i < count; i++)
        arguments[i] = va_arg(list, long); // NOLINT(clang-analyzer-valist.Uninitialized): it is
}

EXPORT int prctl(int option, ...)
{
    long a[5] = {option};
    va_list list;

    va_start(list, option);
    take_arguments(&a[1], 4, list);
    va_end(list);
    if (prctl_installs(a))
        return (int)install(SYS_prctl, a, a[1] == SECCOMP_MODE_STRICT, a[2]);
    return LIBC(prctl)(option, a[1], a[2], a[3], a[4]);
}

EXPORT long syscall(long number, ...)
{
    va_list list;
    long a[6];

    va_start(list, number);
    take_arguments(a, 6, list);
    va_end(list);
    if (number == SYS_prctl && prctl_installs(a))
        return install(number, a, a[1] == SECCOMP_MODE_STRICT, a[2]);
    if (number == SYS_seccomp && (int)a[0] == SECCOMP_SET_MODE_FILTER && a[2])
        return install(number, a, false, a[2]);
    return LIBC(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
