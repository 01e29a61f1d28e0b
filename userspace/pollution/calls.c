// SPDX-License-Identifier: MIT
/* The paper gives no sizes. Each transfer and mapping here is one page of a cached file. */
#include "calls.h"

#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PATH "/var/tmp/pollution"
#define SIZE 4096

static _Alignas(SIZE) char buffer[SIZE];
static int file;

/* Inline, so that libc's code adds nothing to the footprint. */
static inline long trap(long nr, long a0, long a1, long a2, long a3, long a4)
{
    register long r10 __asm__("r10") = a3, r8 __asm__("r8") = a4, r9 __asm__("r9") = 0;
    long result = nr;

    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(a0), "S"(a1), "d"(a2), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    if (result < 0)
        errx(1, "system call %ld failed: %s", nr, strerror((int)-result));
    return result;
}

static void call_nothing(void)
{
}

static void call_null(void)
{
    trap(SYS_getppid, 0, 0, 0, 0, 0);
}

static void call_stat(void)
{
    trap(SYS_stat, (long)PATH, (long)buffer, 0, 0, 0);
}

static void call_pread(void)
{
    trap(SYS_pread64, file, (long)buffer, SIZE, 0, 0);
}

static void call_pwrite(void)
{
    trap(SYS_pwrite64, file, (long)buffer, SIZE, 0, 0);
}

static void call_open_close(void)
{
    trap(SYS_close, trap(SYS_open, (long)PATH, O_RDONLY, 0, 0, 0), 0, 0, 0, 0);
}

static void call_mmap_munmap(void)
{
    trap(SYS_munmap, trap(SYS_mmap, 0, SIZE, PROT_READ, MAP_SHARED, file), SIZE, 0, 0, 0);
}

static void call_open_write_close(void)
{
    long fd = trap(SYS_open, (long)PATH, O_WRONLY, 0, 0, 0);

    trap(SYS_write, fd, (long)buffer, SIZE, 0, 0);
    trap(SYS_close, fd, 0, 0, 0, 0);
}

call_function *prepare_call(const char *name)
{
    static const struct {
        const char *name;
        call_function *function;
    } calls[] = {
        {"undisturbed", call_nothing},
        {"null", call_null},
        {"stat", call_stat},
        {"pread", call_pread},
        {"pwrite", call_pwrite},
        {"open-close", call_open_close},
        {"mmap-munmap", call_mmap_munmap},
        {"open-write-close", call_open_write_close},
    };

    file = open(PATH, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0 || write(file, buffer, SIZE) != SIZE)
        err(1, "%s", PATH);
    for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++)
        if (strcmp(calls[i].name, name) == 0)
            return calls[i].function;
    errx(2, "there is no call named %s", name);
}
