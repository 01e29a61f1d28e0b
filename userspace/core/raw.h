/* SPDX-License-Identifier: MIT */
/* System calls without libc, for code that runs inside libc's own calls or has no TLS. */
#ifndef FLEXSC_RAW_H
#define FLEXSC_RAW_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static inline long flexsc__raw6(long nr, long a0, long a1, long a2, long a3, long a4, long a5)
{
    register long r10 __asm__("r10") = a3;
    register long r8 __asm__("r8") = a4;
    register long r9 __asm__("r9") = a5;

    __asm__ volatile("syscall"
                     : "+a"(nr)
                     : "D"(a0), "S"(a1), "d"(a2), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
#ifdef __clang_analyzer__
    /* The analyzer cannot see that the kernel writes through the arguments. */
    void flexsc__kernel(void *, ...);
    flexsc__kernel((void *)a0, (void *)a1, (void *)a2, (void *)a3, (void *)a4, (void *)a5);
#endif
    return nr;
}

/* RAW(nr, up to six arguments) yields the result, or a negative error number. */
#define RAW(...) RAW_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define RAW_PADDED(nr, a0, a1, a2, a3, a4, a5, ...) \
    flexsc__raw6(nr, (long)(a0), (long)(a1), (long)(a2), (long)(a3), (long)(a4), (long)(a5))

/*
 * Whether an address could be valid. Code that reads a call's arguments cannot survive a fault, so
 * it leaves plainly bad pointers for the kernel to reject.
 */
static inline bool plausible(unsigned long address)
{
    return address >= 4096 && address < (1UL << 56);
}

/* Returns zeroed pages, or NULL. */
static inline void *flexsc__allocate(size_t size)
{
    long address = RAW(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

    return address < 0 ? NULL : (void *)address;
}

#endif
