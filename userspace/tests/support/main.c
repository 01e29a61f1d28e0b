// SPDX-License-Identifier: MIT
#include <stdarg.h>

#include "test.h"

enum {
    MAX_TESTS = 256
};

static struct {
    const char *name;
    void (*run)(void);
} tests[MAX_TESTS];
static int nr_tests;

void add_test(const char *name, void (*run)(void))
{
    CHECK(nr_tests < MAX_TESTS);
    tests[nr_tests].name = name;
    tests[nr_tests++].run = run;
}

void fail(const char *file, int line, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fprintf(stderr, "%s:%d: failed: ", file, line);
    vfprintf(stderr, format, arguments); // NOLINT(clang-analyzer-valist.Uninitialized): it is
    fputc('\n', stderr);
    va_end(arguments);
    _exit(1);
}

long check_call(long result, const char *file, int line, const char *text)
{
    if (result == -1)
        fail(file, line, "%s: %s", text, strerror(errno));
    return result;
}

static long uses(void)
{
    return counter("executed") + (on_user_engine() ? 0 : counter("sockets_exposed"));
}

int main(int argc, char **argv)
{
    for (int i = 0; argc == 2 && i < nr_tests; i++) {
        if (strcmp(argv[1], tests[i].name) != 0)
            continue;
        /* Some tests look at every descriptor that there is. */
        close_range(STDERR_FILENO + 1, ~0U, 0);
        long before = uses();

        /* In a child, since many tests give up the right to read the counter. */
        in_child(tests[i].run);
        if (uses() == before)
            FAIL("the engine executed no posted call, and lent no socket");
        return 0;
    }

    fprintf(stderr, "usage: %s TEST, where TEST is one of\n", argv[0]);
    for (int i = 0; i < nr_tests; i++)
        fprintf(stderr, "  %s\n", tests[i].name);
    return 2;
}
