// SPDX-License-Identifier: MIT
/* Checks that a library will take hold in a command, and preloads it. */
#include "launch.h"

#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "probe.h"

#define GLIBC_LINKER "ld-linux-x86-64.so.2"
#define USAGE "usage: %s [--] COMMAND [ARGUMENT]...\n"

enum {
    NOT_FOUND = 127,
    MAX_INTERPRETERS = 5
};

static bool is_program(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static const char *find_program(const char *name)
{
    static char path[PATH_MAX];
    const char *directory = getenv("PATH");

    if (strchr(name, '/'))
        return name;
    for (directory = directory ? directory : "/bin:/usr/bin";; directory++) {
        int length = (int)strcspn(directory, ":");

        snprintf(path, sizeof(path), "%.*s/%s", length ? length : 1, length ? directory : ".",
                 name);
        if (is_program(path))
            return path;
        directory += length;
        if (!*directory)
            errx(NOT_FOUND, "%s: command not found", name);
    }
}

static void check_linker(const char *path, int fd, const Elf64_Ehdr *header)
{
    char linker[PATH_MAX] = "";
    Elf64_Phdr segment;

    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_X86_64)
        errx(CANNOT_RUN, "%s is not an x86-64 program", path);
    for (unsigned i = 0; i < header->e_phnum; i++) {
        off_t offset = (off_t)(header->e_phoff + i * sizeof(segment));

        if (pread(fd, &segment, sizeof(segment), offset) != sizeof(segment) ||
            (segment.p_type == PT_INTERP &&
             pread(fd, linker, sizeof(linker) - 1, (off_t)segment.p_offset) <= 0))
            errx(CANNOT_RUN, "%s is cut short", path);
    }
    if (!*linker)
        errx(CANNOT_RUN, "%s is statically linked, so no library can be preloaded into it", path);
    if (strcmp(basename(linker), GLIBC_LINKER) != 0)
        errx(CANNOT_RUN, "%s is linked against %s, and only glibc is supported", path, linker);
}

/* Returns the interpreter if it is a script, or else NULL. */
static const char *check_program(const char *path)
{
    static char interpreter[256];
    union {
        Elf64_Ehdr elf;
        char text[sizeof(interpreter)];
    } head = {0};
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0 || fstat(fd, &status) || read(fd, &head, sizeof(head) - 1) < 0)
        err(errno == ENOENT ? NOT_FOUND : CANNOT_RUN, "%s", path);

    if (memcmp(head.elf.e_ident, ELFMAG, SELFMAG) == 0) {
        if ((status.st_mode & (S_ISUID | S_ISGID)) ||
            fgetxattr(fd, "security.capability", NULL, 0) > 0)
            errx(CANNOT_RUN, "%s is set-uid, set-gid or has capabilities, so preloads are ignored",
                 path);
        check_linker(path, fd, &head.elf);
    }
    close(fd);
    return sscanf(head.text, "#! %255s", interpreter) == 1 ? interpreter : NULL;
}

/* Beside the launcher's directory, as installed or as built. */
static void preload(const char *name)
{
    char self[PATH_MAX], *library = NULL, *list;
    const char *others = getenv("LD_PRELOAD");

    if (!realpath("/proc/self/exe", self))
        err(CANNOT_RUN, "cannot find where it is installed: /proc/self/exe");
    *strrchr(self, '/') = '\0';
    for (const char *const *place = (const char *const[]){"lib/", "", NULL}; !library; place++) {
        char path[PATH_MAX + NAME_MAX];

        if (!*place)
            errx(CANNOT_RUN, "%s/../lib/lib%s.so is missing", self, name);
        snprintf(path, sizeof(path), "%s/../%slib%s.so", self, *place, name);
        library = realpath(path, NULL);
    }
    if (strpbrk(library, " :"))
        errx(CANNOT_RUN, "%s cannot be preloaded from a path with a space or a colon", library);

    if (!others || !strstr(others, library)) {
        if (asprintf(&list, "%s%s%s", library, others ? ":" : "", others ? others : "") < 0 ||
            setenv("LD_PRELOAD", list, 1))
            err(CANNOT_RUN, "LD_PRELOAD");
        free(list);
    }
    free(library);
}

/* It insists on being the first library, in case another replaces malloc(). Ours do not. */
static void let_asan_come_second(void)
{
    const char *option = "verify_asan_link_order=0", *others = getenv("ASAN_OPTIONS");
    char *options;

    if (others && strstr(others, option))
        return;
    if (asprintf(&options, "%s%s%s", option, others ? ":" : "", others ? others : "") < 0 ||
        setenv("ASAN_OPTIONS", options, 1))
        err(CANNOT_RUN, "ASAN_OPTIONS");
    free(options);
}

/* The library speaks when a process exits, but Go's programs do even that behind its back. */
static void ask_for_an_account(const char *name, const char *program)
{
    char pid[16];

    if (!flexsc_is_required())
        return;
    snprintf(pid, sizeof(pid), "%d", getpid());
    if (setenv(COMMAND_PID, pid, 1))
        err(CANNOT_RUN, COMMAND_PID);
    if (is_written_in_go(program))
        fprintf(stderr, "%s: %s will post nothing: %s\n", name, program, OWN_INSTRUCTIONS);
}

int launch(const char *name, const char *summary, int (*probe)(void), int argc, char **argv)
{
    char **command = argv + 1;

    if (argc > 1 && (strcmp(*command, "--help") == 0 || strcmp(*command, "-h") == 0))
        return printf(USAGE "%s See %s(1).\n", name, summary, name) < 0;
    bool separated = argc > 1 && strcmp(*command, "--") == 0;

    command += separated;
    if (!*command || (!separated && **command == '-')) {
        fprintf(stderr, USAGE, name);
        return 2;
    }

    const char *program = find_program(*command), *file = program;

    for (int i = 0; i < MAX_INTERPRETERS; i++)
        if (!(file = check_program(file)))
            break;
    if (may_use_flexsc(name, probe())) {
        preload(name);
        let_asan_come_second();
        ask_for_an_account(name, program);
    }
    execvp(program, command);
    err(CANNOT_RUN, "%s", program);
}
