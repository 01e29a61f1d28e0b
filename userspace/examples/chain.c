// SPDX-License-Identifier: MIT
/* example-chain FILE...: prints each file's size. All the calls for all the files share a trap. */
#include <err.h>
#include <fcntl.h>
#include <flexsc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

struct file {
    struct flexsc_event event;
    struct flexsc_step steps[3];
    struct stat status;
    const char *name;
};

static int failures;

static void on_measured(struct flexsc_event *event)
{
    struct file *file = event->data;

    if (event->ret < 0)
        warnx("%s: %s", file->name, strerror((int)-event->ret));
    else
        printf("%ld %s\n", (long)file->status.st_size, file->name);
    failures += event->ret < 0;
    free(file);
}

/* The descriptor that the first step makes is forwarded to the other two. */
static void measure(const char *name)
{
    struct file *file = malloc(sizeof(*file));

    if (!file)
        err(1, "%s", name);
    *file = (struct file){
        .event = {.handler = on_measured, .data = file},
        .steps = {{.nr = SYS_open, .flags = FLEXSC_STEP_FORWARD, .args = {(long)name, O_RDONLY}},
                  {.nr = SYS_fstat, .flags = FLEXSC_STEP_TAKE(0), .args = {0, (long)&file->status}},
                  {.nr = SYS_close, .flags = FLEXSC_STEP_TAKE(0)}},
        .name = name,
    };
    flexsc_chain(&file->event, file->steps, 3);
}

int main(int argc, char **argv)
{
    if (flexsc_init())
        err(1, "flexsc_init");
    for (int i = 1; i < argc; i++)
        measure(argv[i]);
    return flexsc_main_loop() || failures;
}
