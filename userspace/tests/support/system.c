// SPDX-License-Identifier: MIT
/* Files, processes and sockets for the tests, all made by ordinary calls. */
#include <dirent.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "counters.h"
#include "test.h"

void write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);

    if (fd < 0 || write(fd, text, strlen(text)) != (ssize_t)strlen(text))
        FAIL("writing \"%s\" to %s: %s", text, path, strerror(errno));
    close(fd);
}

const char *read_file(const char *path)
{
    static __thread char text[1 << 16];
    int fd = open(path, O_RDONLY);
    size_t length = 0;

    if (fd < 0)
        FAIL("opening %s: %s", path, strerror(errno));
    for (long count; (count = OK(read(fd, text + length, sizeof(text) - 1 - length)));)
        length += count;
    text[length] = '\0';
    close(fd);
    return text;
}

long read_number(const char *path, const char *label)
{
    const char *found = strstr(read_file(path), label);

    if (!found)
        FAIL("%s has no \"%s\"", path, label);
    return strtol(found + strlen(label), NULL, 10);
}

long environment_number(const char *name, long otherwise)
{
    const char *value = getenv(name);

    return value && *value ? strtol(value, NULL, 10) : otherwise;
}

uid_t unused_user(void)
{
    uint32_t number = 0;

    EQUAL(getrandom(&number, sizeof(number), GRND_INSECURE), sizeof(number));
    return 100000 + number % (1U << 24);
}

bool on_user_engine(void)
{
    const char *engine = getenv("FLEXSC_ENGINE");

    return engine && strcmp(engine, "user") == 0;
}

static long users_counter(const char *name)
{
    static const volatile struct flexsc__counters *counters;

    if (!counters) {
        int fd = (int)OK(open(getenv("FLEXSC_COUNTERS") ?: "", O_RDWR | O_CREAT, 0666));

        OK(ftruncate(fd, sizeof(*counters)));
        counters = (void *)OK(mmap(NULL, sizeof(*counters), PROT_READ, MAP_SHARED, fd, 0));
        OK(close(fd));
    }
#define RETURN_IF_NAMED(each)     \
    if (strcmp(name, #each) == 0) \
        return (long)counters->each;
    FLEXSC__COUNTERS(RETURN_IF_NAMED)
    FAIL("the user engine does not count %s", name);
}

long counter(const char *name)
{
    char label[64];

    if (on_user_engine())
        return users_counter(name);
    /* The first match is the right one: "executed" comes before "not_executed". */
    snprintf(label, sizeof(label), "%s ", name);
    return read_number("/proc/flexsc/stats", label);
}

long live_syscall_threads(void)
{
    long exited = counter("threads_exited");

    return counter("threads_created") - exited;
}

pid_t start_child(void (*body)(void))
{
    fflush(NULL);
    pid_t child = (pid_t)OK(fork());

    if (child == 0) {
        body();
        fflush(NULL);
        _exit(0);
    }
    return child;
}

int reap_child(pid_t child)
{
    int status = 0;

    EQUAL(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
    return status;
}

void in_child(void (*body)(void))
{
    int status = reap_child(start_child(body));

    if (WIFSIGNALED(status))
        FAIL("a child died of signal %d", WTERMSIG(status));
    if (status)
        _exit(WEXITSTATUS(status));
}

int highest_descriptor(void)
{
    DIR *directory = opendir("/proc/self/fd");
    long highest = 0;

    CHECK(directory);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        long fd = strtol(entry->d_name, NULL, 10);
        char name[256] = "";

        if (fd > highest && fd != dirfd(directory) &&
            readlinkat(dirfd(directory), entry->d_name, name, sizeof(name) - 1) > 0 &&
            strcmp(name, getenv("FLEXSC_STATS") ?: "") != 0)
            highest = fd;
    }
    closedir(directory);
    return (int)highest;
}

int tcp_listener(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = (int)OK(socket(AF_INET, SOCK_STREAM, 0));

    OK(bind(fd, (struct sockaddr *)&address, sizeof(address)));
    OK(listen(fd, SOMAXCONN));
    return fd;
}

int tcp_connect(int listener)
{
    struct sockaddr_in address;
    int fd = (int)OK(socket(AF_INET, SOCK_STREAM, 0));

    OK(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    OK(connect(fd, (struct sockaddr *)&address, sizeof(address)));
    return fd;
}

void tcp_pair(int fds[2])
{
    int listener = tcp_listener();

    fds[1] = tcp_connect(listener);
    fds[0] = (int)OK(accept(listener, NULL, NULL));
    close(listener);
}

const char *cgroup_file(const char *name, const char *file)
{
    static char path[256];

    snprintf(path, sizeof(path), "/sys/fs/cgroup/%s", name);
    if (mkdir(path, 0755) == 0)
        write_file("/sys/fs/cgroup/cgroup.subtree_control", "+pids +cpuset +memory");
    snprintf(path, sizeof(path), "/sys/fs/cgroup/%s/%s", name, file);
    return path;
}

void with_sysctl(const char *path, const char *value, void (*body)(void))
{
    char old[32];

    snprintf(old, sizeof(old), "%s", read_file(path));
    write_file(path, value);
    int status = reap_child(start_child(body));

    write_file(path, old);
    EQUAL(status, 0);
}
