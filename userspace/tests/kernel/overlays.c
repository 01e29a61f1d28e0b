// SPDX-License-Identifier: MIT
/* Files in the lower layer of an overlay, as a container's are, and their copies in the upper. */
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "../support/posted.h"

static void mount_overlay(const char *more_options)
{
    char base[] = "/var/tmp/overlay-XXXXXX", options[128];

    OK(unshare(CLONE_NEWNS));
    OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    CHECK(mkdtemp(base));
    OK(chdir(base));
    for (const char **name = (const char *[]){"lower", "upper", "work", "both", NULL}; *name;
         name++)
        OK(mkdir(*name, 0755));
    write_file("lower/file", "lower");
    snprintf(options, sizeof(options), "lowerdir=lower,upperdir=upper,workdir=work%s",
             more_options);
    OK(mount("overlay", "both", "overlay", 0, options));
}

/* Returns how many of its two calls the owner made. */
static long expect_content(int fd, const char *text)
{
    char got[16] = "", sent[16] = "";
    off_t at = 0;
    int fds[2];

    tcp_pair(fds);
    long before = counter("executed_by_owner");

    EQUAL(run(CALL(pread64, fd, got, sizeof(got), 0)), strlen(text));
    EQUAL(run(CALL(sendfile, fds[0], fd, &at, sizeof(sent))), strlen(text));
    long by_owner = counter("executed_by_owner") - before;

    EQUAL(recv(fds[1], sent, strlen(text), MSG_WAITALL), strlen(text));
    CHECK(strcmp(got, text) == 0 && strcmp(sent, text) == 0);
    return by_owner;
}

TEST_DEBUG(a_file_of_an_overlay_is_read_in_place_until_it_is_copied_up)
{
    struct stat status;

    mount_overlay("");
    start();
    bool in_place = parking_is_on() && !core.remote;

    OK(stat("both/file", &status));
    long before = counter("executed_by_owner");
    int fd = (int)run(CALL(open, "both/file", O_RDONLY));

    EQUAL(run(CALL(fstat, fd, &status)), 0);
    EQUAL(run(CALL(close, OK(dup(fd)))), 0);
    EQUAL(counter("executed_by_owner") - before, 3 * in_place);
    EQUAL(expect_content(fd, "lower"), 2 * in_place);

    write_file("both/file", "the upper");
    EQUAL(expect_content(fd, "the upper"), 0);
}

TEST_DEBUG(a_copy_of_the_attributes_alone_keeps_the_lower_data)
{
    struct stat status;

    mount_overlay(",metacopy=on");
    OK(chmod("both/file", 0600));
    start();
    int fd = (int)run(CALL(open, "both/file", O_RDONLY));

    EQUAL(run(CALL(fstat, fd, &status)), 0);
    EQUAL(status.st_mode & 0777, 0600);
    EQUAL(status.st_size, strlen("lower"));
    EQUAL(expect_content(fd, "lower"), 0);
}

/* None of these has a layer's open file behind it that is in a page cache of its own. */
TEST_DEBUG(an_overlay_has_directories_paths_and_other_overlays)
{
    struct stat status;

    mount_overlay("");
    OK(mkdir("empty", 0755));
    OK(mkdir("nested", 0755));
    OK(mount("overlay", "nested", "overlay", MS_RDONLY, "lowerdir=both:empty"));
    start();
    for (const char **name = (const char *[]){"both", "both/file", "nested", "nested/file", NULL};
         *name; name++) {
        for (int flags = 0; flags <= O_PATH; flags += O_PATH) {
            int fd = (int)OK(open(*name, flags));
            char byte;

            EQUAL(run(CALL(fstat, fd, &status)), 0);
            if (flags || S_ISDIR(status.st_mode))
                EQUAL(run(CALL(read, fd, &byte, 1)), flags ? -EBADF : -EISDIR);
            else
                expect_content(fd, "lower");
            EQUAL(run(CALL(close, fd)), 0);
            EQUAL(run(CALL(close, run(CALL(open, *name, flags)))), 0);
        }
    }
}
