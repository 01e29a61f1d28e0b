// SPDX-License-Identifier: MIT
/* A library that stands in for the function that NAME names, and says how many calls it saw. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>

#ifndef NAME
#define NAME "read"
#endif

typedef long function(long, long, long, long, long, long);

function stand_in __asm__(NAME);
static atomic_long calls;

long stand_in(long a, long b, long c, long d, long e, long f)
{
    calls++;
    return ((function *)dlsym(RTLD_NEXT, NAME))(a, b, c, d, e, f);
}

__attribute__((destructor)) static void report(void)
{
    printf("%ld\n", (long)calls);
}
