// SPDX-License-Identifier: MIT
#include "libc.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>

/* The symbol is weak, since a child with another C library inherits LD_PRELOAD and must load. */
#pragma weak dladdr1

struct libc libc;

/* Looks up every function at once, so that a signal handler never has to call dlsym(). */
__attribute__((constructor)) void find_libc(void)
{
#define FIND(name) libc.name = dlsym(RTLD_NEXT, #name);
    HIDDEN_FUNCTIONS(FIND)
}

static struct link_map *object_of(void *address)
{
    struct link_map *object = NULL;
    Dl_info unused;

    if (address)
        dladdr1(address, &unused, (void **)&object, RTLD_DL_LINKMAP);
    return object;
}

/* Searches the loaded library of that name, and then the ones that it depends on. */
static void *look_up(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *address = handle ? dlsym(handle, name) : NULL;

    if (handle)
        dlclose(handle);
    return address;
}

/*
 * Whether the next definition of `name` is libc's. Only AddressSanitizer may come between, since it
 * does no more than check a call's buffers.
 */
static bool leads_to_libc(const char *name)
{
    void *next = dlsym(RTLD_NEXT, name), *own = look_up(LIBC_SO, name);

    if (next == own)
        return true;
    const struct link_map *object = object_of(next), *last = object_of(own);

    if (!object || object != object_of(dlsym(RTLD_NEXT, "__asan_init")))
        return false;
    for (object = object->l_next; object && object != last; object = object->l_next)
        if (object_of(look_up(object->l_name, name)) == object)
            return false;
    return true;
}

bool loans_bypass_only_libc(void)
{
#define NAME(name) #name,
    static const char *const names[] = {LOAN_FUNCTIONS(NAME)};
    bool alone = dladdr1;

    for (size_t i = 0; alone && i < sizeof(names) / sizeof(*names); i++)
        alone = leads_to_libc(names[i]);
    /* The program must not find an error that one of these look-ups left. */
    dlerror();
    return alone;
}
