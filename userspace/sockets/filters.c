// SPDX-License-Identifier: MIT
/*
 * Notices a seccomp filter that is about to be installed. The kernel decides whether loans go on
 * under it, but the filter may also deny the calls that the library makes for itself.
 */
#include <linux/seccomp.h>
#include <stdarg.h>
#include <sys/syscall.h>

#include "libc.h"
#include "process.h"

static void take_arguments(long *arguments, int count, va_list list)
{
    for (int i = 0; i < count; i++)
        arguments[i] = va_arg(list, long); // NOLINT(clang-analyzer-valist.Uninitialized): it is
}

EXPORT int prctl(int option, ...)
{
    va_list list;
    long a[4];

    va_start(list, option);
    take_arguments(a, 4, list);
    va_end(list);
    if (option == PR_SET_SECCOMP && (a[0] == SECCOMP_MODE_STRICT || a[1]))
        before_filter();
    return LIBC(prctl)(option, a[0], a[1], a[2], a[3]);
}

EXPORT long syscall(long number, ...)
{
    va_list list;
    long a[6];

    va_start(list, number);
    take_arguments(a, 6, list);
    va_end(list);
    /* Libraries ask what is supported by passing no filter. */
    if ((number == SYS_seccomp && (int)a[0] == SECCOMP_SET_MODE_FILTER && a[2]) ||
        (number == SYS_prctl && (int)a[0] == PR_SET_SECCOMP))
        before_filter();
    return LIBC(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
