// SPDX-License-Identifier: MIT
#include "target.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* Some kernels allow opening the memory of a task that has none. Its map is then empty. */
static bool has_memory(const struct target *target)
{
    FILE *maps = open_file_of(target, "maps");
    bool has_any = maps && getc(maps) != EOF;

    if (maps)
        fclose(maps);
    return has_any;
}

static int open_thread(struct target *target, int threads, const char *name)
{
    target->directory = openat(threads, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (target->directory < 0)
        return -ESRCH;
    target->memory = openat(target->directory, "mem", O_RDONLY | O_CLOEXEC);
    int error = target->memory < 0 ? -errno : has_memory(target) ? 0 : -ESRCH;

    if (error)
        close_target(target);
    return error == -ENOENT ? -ESRCH : error;
}

/* The first thread may have exited while the others go on. */
int open_target(struct target *target, pid_t pid)
{
    char path[32];
    int error = -ESRCH;

    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    DIR *threads = opendir(path);

    if (!threads)
        return errno == ENOENT ? -ESRCH : -errno;
    target->pid = pid;
    for (const struct dirent *thread; error && (thread = readdir(threads));)
        if (*thread->d_name != '.')
            error = open_thread(target, dirfd(threads), thread->d_name);
    closedir(threads);
    return error;
}

void close_target(const struct target *target)
{
    if (target->memory >= 0)
        close(target->memory);
    close(target->directory);
}

FILE *open_file_of(const struct target *target, const char *name)
{
    int fd = openat(target->directory, name, O_RDONLY | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");

    if (fd >= 0 && !file)
        close(fd);
    return file;
}

/* Memory that has gone reads as empty, while an address that is merely unmapped gives an error. */
bool has_gone(const struct target *target)
{
    return pread(target->memory, &(char){0}, 1, 0) == 0;
}

bool read_memory(const struct target *target, const void *address, void *to, size_t size)
{
    return address && pread(target->memory, to, size, (off_t)address) == (ssize_t)size;
}

void read_text(const struct target *target, const char *address, char *to, size_t size)
{
    ssize_t length = address ? pread(target->memory, to, size - 1, (off_t)address) : 0;

    to[length > 0 ? length : 0] = '\0';
}
