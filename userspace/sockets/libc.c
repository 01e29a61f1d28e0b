// SPDX-License-Identifier: MIT
#include "libc.h"

#include <dlfcn.h>

struct libc libc;

/* All at once, because a signal handler must not be the one to call dlsym(). */
__attribute__((constructor)) void find_libc(void)
{
#define FIND(name) libc.name = dlsym(RTLD_NEXT, #name);
    HIDDEN_FUNCTIONS(FIND)
}
