// SPDX-License-Identifier: MIT
/* The start, children, and the end. At exit and exec, the kernel itself sends what is unsent. */
#include <pthread.h>

#include "probe.h"
#include "sockets.h"
#include "statsline.h"

enum {
    DEFAULT_SLOTS = 1024,
    DEFAULT_RING_KB = 16,
};

struct settings settings;
struct totals totals;
static char stats_path[PATH_MAX];

void cannot_start(const char *what, int error)
{
    bool refuse = flexsc_is_required();
    char message[256];
    int length = snprintf(message, sizeof(message), "flexsc-sockets: %scannot %s: %s\n",
                          refuse ? "" : "using plain sockets: ", what,
                          error == -EDQUOT  ? "they exceed kernel.flexsc_max_arena_mb"
                          : error == -EPERM ? "a sysctl, a seccomp filter or audit forbids it"
                                            : strerrordesc_np(-error));

    RAW(SYS_write, STDERR_FILENO, message, length);
    if (refuse)
        RAW(SYS_exit_group, CANNOT_RUN);
}

/* The lock is held until the fork is over. */
static void before_fork(void)
{
    lock();
    fall_back_on_sockets();
}

static void in_child(void)
{
    for (int fd = 0; fd < nr_descriptors; fd++)
        if (descriptors[fd].kind == LEFTOVERS)
            close_leftovers(&descriptors[fd]);
    memset(descriptors, 0, nr_descriptors * sizeof(*descriptors));
    nr_descriptors = 0;
    totals = (struct totals){0};
    forget_arena();
    unlock();
}

EXPORT pid_t _Fork(void) // NOLINT(bugprone-reserved-identifier): libc's name
{
    before_fork();
    pid_t child = LIBC(_Fork)();

    if (child)
        unlock();
    else
        in_child();
    return child;
}

/* A child that shared our memory would change our table as it closed its descriptors. */
EXPORT pid_t vfork(void)
{
    return _Fork();
}

static void before_spawn(void)
{
    LOCK_SCOPE;
    fall_back_on_sockets();
}

EXPORT int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])
{
    before_spawn();
    return LIBC(posix_spawn)(child, path, actions, attributes, argv, envp);
}

EXPORT int posix_spawnp(pid_t *child, const char *name, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])
{
    before_spawn();
    return LIBC(posix_spawnp)(child, name, actions, attributes, argv, envp);
}

EXPORT int system(const char *command)
{
    before_spawn();
    return LIBC(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
    before_spawn();
    return LIBC(popen)(command, mode);
}

__attribute__((destructor)) static void write_stats(void)
{
    struct flexsc__counts counts = {.posted = totals.served, .waits = totals.waits};
    const struct flexsc__field more[] = {
        {"exposed", totals.exposed}, {"fallbacks", totals.fallbacks}, {NULL, 0}};

    if (*stats_path)
        flexsc__append_stats(flexsc__open_stats(stats_path), &counts, more);
    *stats_path = '\0';
}

EXPORT void _exit(int status) // NOLINT(bugprone-reserved-identifier): libc's name
{
    write_stats();
    for (;;)
        RAW(SYS_exit_group, status);
}

static void read_settings(void)
{
    uint32_t slots = DEFAULT_SLOTS, ring_kb = DEFAULT_RING_KB;

    if (flexsc__configure(&settings.params, settings.cores, NULL) ||
        flexsc__read_number("FLEXSC_SOCKETS", 1, FLEXSC_MAX_SLOTS, &slots) ||
        flexsc__read_number("FLEXSC_RING_KB", FLEXSC_MIN_RING_BYTES >> 10,
                            FLEXSC_MAX_RING_BYTES >> 10, &ring_kb))
        _exit(CANNOT_RUN);
    if (ring_kb & (ring_kb - 1)) {
        fprintf(stderr, "libflexsc: FLEXSC_RING_KB is \"%u\", but must be a power of two\n",
                ring_kb);
        _exit(CANNOT_RUN);
    }
    if (!find_stats_path(stats_path)) {
        fputs("flexsc-sockets: FLEXSC_STATS is too long\n", stderr);
        _exit(CANNOT_RUN);
    }
    settings.ring_kb = ring_kb;
    settings.slots = slots;
}

__attribute__((constructor)) static void start(void)
{
    read_settings();
    pthread_atfork(before_fork, unlock, in_child);
}
