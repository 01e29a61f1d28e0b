// SPDX-License-Identifier: MIT
/* Preloads a library into a command. If the library could not work, the command runs without it. */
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

static const char *check_linker(const char *path, int fd, const Elf64_Ehdr *header)
{
    char linker[PATH_MAX] = "";
    Elf64_Phdr segment;

    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_X86_64)
        return "it is not an x86-64 program";
    for (unsigned i = 0; i < header->e_phnum; i++) {
        off_t offset = (off_t)(header->e_phoff + i * sizeof(segment));

        if (pread(fd, &segment, sizeof(segment), offset) != sizeof(segment) ||
            (segment.p_type == PT_INTERP &&
             pread(fd, linker, sizeof(linker) - 1, (off_t)segment.p_offset) <= 0))
            errx(CANNOT_RUN, "%s is cut short", path);
    }
    if (!*linker)
        return "it is statically linked, so no library can be preloaded into it";
    return strcmp(basename(linker), GLIBC_LINKER) != 0 ? "its C library is not glibc" : NULL;
}

/*
 * Returns why no library can be preloaded into the program, or NULL. For a script, it sets `path`
 * to the interpreter.
 */
static const char *check_program(const char **path)
{
    static char interpreter[256];
    union {
        Elf64_Ehdr elf;
        char text[sizeof(interpreter)];
    } head = {0};
    struct stat status;
    const char *cause = NULL;
    int fd = open(*path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0 && errno == EACCES && access(*path, X_OK) == 0)
        return "it cannot be read, so its C library is unknown";
    if (fd < 0 || fstat(fd, &status) || read(fd, &head, sizeof(head) - 1) < 0)
        err(errno == ENOENT ? NOT_FOUND : CANNOT_RUN, "%s", *path);

    if (memcmp(head.elf.e_ident, ELFMAG, SELFMAG) == 0) {
        bool privileged = (status.st_mode & (S_ISUID | S_ISGID)) ||
                          fgetxattr(fd, "security.capability", NULL, 0) > 0;

        cause = privileged ? "it is set-uid, set-gid or has capabilities, so preloads are ignored"
                           : check_linker(*path, fd, &head.elf);
    }
    close(fd);
    head.text[strcspn(head.text, "\n")] = '\0';
    if (sscanf(head.text, "#! %255s", interpreter) == 1)
        *path = interpreter;
    return cause;
}

/*
 * Looks in ../lib and in .., relative to the launcher, which covers an installation and a build
 * tree. Returns why there is no usable library, or NULL.
 */
static const char *find_library(const char *name, char library[PATH_MAX])
{
    char self[PATH_MAX], path[PATH_MAX + NAME_MAX];

    if (!realpath("/proc/self/exe", self))
        return "without /proc/self/exe, the launcher cannot find its library";
    *strrchr(self, '/') = '\0';
    for (const char *const *place = (const char *const[]){"lib/", "", NULL}; *place; place++) {
        snprintf(path, sizeof(path), "%s/../%slib%s.so", self, *place, name);
        if (realpath(path, library))
            return strpbrk(library, " :") ? "the library's path has a space or a colon" : NULL;
    }
    return "the library is missing from ../lib, beside the launcher";
}

void add_to_variable(const char *name, const char *item)
{
    const char *others = getenv(name);
    char *list;

    if (others && strstr(others, item))
        return;
    if (asprintf(&list, "%s%s%s", item, others ? ":" : "", others ?: "") < 0 ||
        setenv(name, list, 1))
        err(CANNOT_RUN, "%s", name);
    free(list);
}

static void mark_as_the_command(void)
{
    char pid[16];

    snprintf(pid, sizeof(pid), "%d", getpid());
    if (setenv(COMMAND_PID, pid, 1))
        err(CANNOT_RUN, COMMAND_PID);
}

static void preload(const char *library)
{
    add_to_variable("LD_PRELOAD", library);
    /* ASan insists on being the first library, in case another replaces malloc(). Ours do not. */
    add_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
}

/* Leaves the cause where flexsc-top finds it. The command runs even if that fails. */
static void stand_aside(const char *name, const char *cause, bool takes_preloads)
{
    char text[PATH_MAX];

    snprintf(text, sizeof(text), "%s: %s", name, cause);
    setenv(STANDS_ASIDE, text, 1);
    if (takes_preloads && !find_library("flexsc-aside", text))
        preload(text);
}

int launch(const char *name, const char *summary, const char *(*prepare)(void), int argc,
           char **argv)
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
    const char *unfit = NULL;

    for (int i = 0; i < MAX_INTERPRETERS && !unfit; i++)
        unfit = check_program(&file);
    char library[PATH_MAX];

    mark_as_the_command();
    const char *cause = unfit ?: find_library(name, library) ?: unless_named(name, prepare());

    if (cause) {
        run_plainly(name, unfit ? file : NULL, cause);
        stand_aside(name, cause, !unfit);
    } else {
        unsetenv(STANDS_ASIDE);
        preload(library);
        /* The library warns when a process exits, but Go's programs exit without libc. */
        if (flexsc_is_required() && is_written_in_go(program))
            fprintf(stderr, "%s: %s will post nothing: %s\n", name, program, OWN_INSTRUCTIONS);
    }
    execvp(program, command);
    err(CANNOT_RUN, "%s", program);
}
