// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <sched.h>

#include "threads.h"

enum {
    STACK_SIZE = 256 << 10
};

pthread_t start_thread(void *(*body)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    EQUAL(pthread_create(&thread, &attributes, body, argument), 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

void *join_thread(pthread_t thread)
{
    void *result = NULL;

    EQUAL(pthread_join(thread, &result), 0);
    return result;
}

void run_threads(void *(*body)(void *), long count)
{
    pthread_t threads[count];

    for (long i = 0; i < count; i++)
        threads[i] = start_thread(body, (void *)i);
    for (long i = 0; i < count; i++)
        join_thread(threads[i]);
}

void roam(void)
{
    long before = counter("executed");

    COMPARE(getppid(), >, 0);
    COMPARE(counter("executed"), >, before);
}

void await_carriers(void)
{
    for (;;) {
        long before = counter("executed");

        COMPARE(getppid(), >, 0);
        if (counter("executed") > before)
            return;
    }
}

/* libc's barrier would open while threads that have reached it are still on their way from home. */
void gather_on_carriers(long count)
{
    static atomic_long gathered;

    COMPARE(getppid(), >, 0);
    for (gathered++; gathered < count;)
        sched_yield();
}

void check_stays_home(void)
{
    long before = counter("posted");

    COMPARE(getppid(), >, 0);
    EQUAL(counter("posted"), before);
}

long calls_that_waited(void)
{
    return counter("parked") + counter("handoffs");
}

pthread_t start_blocked(void *(*body)(void *), void *argument)
{
    long before = calls_that_waited();
    pthread_t thread = start_thread(body, argument);

    EVENTUALLY(calls_that_waited() > before);
    return thread;
}

static const char *statistics_file(void)
{
    const char *path = getenv("FLEXSC_STATS");

    CHECK(path);
    return path;
}

void with_statistics(void (*body)(void))
{
    write_file(statistics_file(), "");
    in_child(body);
}

long statistic(const char *name)
{
    char label[64];

    snprintf(label, sizeof(label), "\"%s\": ", name);
    return read_number(statistics_file(), label);
}

bool count_traps(void)
{
    if (on_user_engine())
        return false;
    write_file("/proc/testbed/traps", "1");
    return true;
}

long traps(long nr)
{
    long sum = 0;

    for (char *text = (char *)read_file("/proc/testbed/traps"); *text; text++) {
        long number = strtol(text, &text, 10), count = strtol(text, &text, 10);

        sum += nr < 0 || number == nr ? count : 0;
    }
    return sum;
}

long tasks_with(const char *text, const char *other_text)
{
    DIR *directory = opendir("/proc/self/task");
    long count = 0;

    CHECK(directory);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        char path[300], status[4096] = "";

        snprintf(path, sizeof(path), "/proc/self/task/%s/status", entry->d_name);
        int fd = entry->d_name[0] == '.' ? -1 : open(path, O_RDONLY);

        if (fd >= 0 && read(fd, status, sizeof(status) - 1) > 0)
            count += strstr(status, text) && strstr(status, other_text);
        close(fd);
    }
    closedir(directory);
    return count;
}

void handle(int sig, void (*handler)(int), int flags)
{
    OK(sigaction(sig, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
}

void use_one_core(void)
{
    cpu_set_t first = {0};

    CPU_SET(0, &first);
    OK(sched_setaffinity(0, sizeof(first), &first));
}

long cores(void)
{
    cpu_set_t allowed;

    OK(sched_getaffinity(0, sizeof(allowed), &allowed));
    return CPU_COUNT(&allowed);
}
