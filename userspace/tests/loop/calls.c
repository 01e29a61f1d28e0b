// SPDX-License-Identifier: MIT
/* Posting, completing and cancelling through libflexsc's public interface. */
#include <flexsc.h>
#include <malloc.h>
#include <netinet/in.h>

#include "../support/test.h"

static struct flexsc_event event;

/* Takes what a posting function returned for `event`. */
static long result(int posted)
{
    EQUAL(posted, 0);
    CHECK(flexsc_pending(&event));
    EQUAL(flexsc_main_loop(), 0);
    CHECK(!flexsc_pending(&event) && event.executed);
    return event.ret;
}

static int post_getpid(struct flexsc_event *to)
{
    return flexsc_syscall(to, SYS_getpid, 0, 0, 0, 0, 0, 0);
}

static void count(struct flexsc_event *done)
{
    ++*(int *)done->data;
}

TEST(the_file_calls_pass_their_arguments)
{
    char text[8] = "";
    struct stat status;

    EQUAL(flexsc_init(), 0);
    int fd = (int)result(flexsc_open(&event, "/tmp/file", O_CREAT | O_TRUNC | O_RDWR, 0600));

    EQUAL(result(flexsc_write(&event, fd, "ab", 2)), 2);
    EQUAL(result(flexsc_writev(&event, fd, &(struct iovec){"cd", 2}, 1)), 2);
    EQUAL(result(flexsc_pwrite(&event, fd, "ef", 2, 4)), 2);
    EQUAL(result(flexsc_fsync(&event, fd)), 0);
    EQUAL(result(flexsc_fstat(&event, fd, &status)), 0);
    EQUAL(status.st_size, 6);
    EQUAL(result(flexsc_close(&event, fd)), 0);
    EQUAL(result(flexsc_stat(&event, "/tmp/file", &status)), 0);
    EQUAL(status.st_mode, S_IFREG | 0600);

    fd = (int)result(flexsc_openat(&event, AT_FDCWD, "/tmp/file", O_RDONLY, 0));
    EQUAL(result(flexsc_read(&event, fd, text, 2)), 2);
    EQUAL(result(flexsc_readv(&event, fd, &(struct iovec){text + 2, 2}, 1)), 2);
    EQUAL(result(flexsc_pread(&event, fd, text + 4, 2, 4)), 2);
    CHECK(strcmp(text, "abcdef") == 0);
    EQUAL(result(flexsc_open(&event, "/absent", O_RDONLY, 0)), -ENOENT);
}

TEST(the_socket_calls_pass_their_arguments)
{
    int listener = tcp_listener(), client = (int)OK(socket(AF_INET, SOCK_STREAM, 0));
    struct sockaddr_in address;
    socklen_t length = sizeof(address);
    char text[8] = "";
    struct iovec iov = {text + 1, 1};
    struct msghdr in = {.msg_iov = &iov, .msg_iovlen = 1};
    struct msghdr out = {.msg_iov = &(struct iovec){"b", 1}, .msg_iovlen = 1};

    EQUAL(flexsc_init(), 0);
    OK(getsockname(listener, (struct sockaddr *)&address, &length));
    EQUAL(result(flexsc_connect(&event, client, (struct sockaddr *)&address, length)), 0);
    int server = (int)result(flexsc_accept(&event, listener, (struct sockaddr *)&address, &length));

    EQUAL(result(flexsc_send(&event, client, "a", 1, 0)), 1);
    EQUAL(result(flexsc_sendmsg(&event, client, &out, 0)), 1);
    EQUAL(result(flexsc_sendfile(&event, client, open("/etc/passwd", O_RDONLY), NULL, 4)), 4);
    EQUAL(result(flexsc_shutdown(&event, client, SHUT_WR)), 0);
    EQUAL(result(flexsc_recv(&event, server, text, 1, 0)), 1);
    EQUAL(result(flexsc_recvmsg(&event, server, &in, 0)), 1);
    EQUAL(result(flexsc_recv(&event, server, text + 2, 5, MSG_WAITALL)), 4);
    CHECK(strcmp(text, "abroot") == 0);

    tcp_connect(listener);
    server = (int)result(flexsc_accept4(&event, listener, NULL, NULL, SOCK_NONBLOCK));
    CHECK(fcntl(server, F_GETFL) & O_NONBLOCK);
}

TEST(a_call_without_an_event_still_runs)
{
    int fds[2];
    char byte;

    OK(pipe(fds));
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_close(NULL, fds[1]), 0);
    EQUAL(flexsc_flush(), 0);
    EQUAL(read(fds[0], &byte, 1), 0);
    EQUAL(flexsc_main_loop(), 0);
}

TEST(a_call_tied_to_the_thread_is_made_by_trapping)
{
    EQUAL(flexsc_init(), 0);
    EQUAL(result(flexsc_syscall(&event, SYS_gettid, 0, 0, 0, 0, 0, 0)), gettid());
    EQUAL(result(flexsc_syscall(&event, 9999, 0, 0, 0, 0, 0, 0)), -ENOSYS);
    EQUAL(result(post_getpid(&event)), getpid());
}

TEST(misuse_is_an_error)
{
    EQUAL(post_getpid(&event), -ENXIO);
    EQUAL(flexsc_main_loop(), -ENXIO);
    EQUAL(flexsc_fini(), -ENXIO);
    EQUAL(flexsc_init(), 0);
    EQUAL(flexsc_init(), -EBUSY);
    EQUAL(flexsc_cancel(&event), -ENOENT);
    EQUAL(flexsc_syscall(&event, -1, 0, 0, 0, 0, 0, 0), -EINVAL);
    EQUAL(post_getpid(&event), 0);
    EQUAL(post_getpid(&event), -EBUSY);
    EQUAL(result(0), getpid());
}

TEST(the_backlog_takes_what_the_pages_cannot)
{
    static struct flexsc_event events[2000];
    long executed = counter("executed");
    int done = 0;

    EQUAL(flexsc_init_with(&(struct flexsc_config){.pages = 1}), 0);
    for (size_t i = 0; i < LENGTH(events); i++) {
        events[i] = (struct flexsc_event){.handler = count, .data = &done};
        EQUAL(post_getpid(&events[i]), 0);
    }
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(done, LENGTH(events));
    EQUAL(counter("executed") - executed, LENGTH(events));
    for (size_t i = 0; i < LENGTH(events); i++)
        EQUAL(events[i].ret, getpid());
}

TEST(calls_can_be_cancelled_in_the_pages_and_in_the_backlog)
{
    static struct flexsc_event events[66];
    int done = 0, fds[2];
    char byte;

    tcp_pair(fds);
    EQUAL(flexsc_init_with(&(struct flexsc_config){.pages = 1}), 0);
    EQUAL(result(post_getpid(&event)), getpid());
    for (size_t i = 0; i < LENGTH(events); i++) {
        events[i] = (struct flexsc_event){.handler = count, .data = &done};
        EQUAL(flexsc_read(&events[i], fds[0], &byte, 1), 0);
    }

    /* With every entry taken. */
    EQUAL(flexsc_cancel(&events[65]), 0);
    EQUAL(flexsc_run_once(), 1);
    CHECK(done == 1 && events[65].cancelled && !events[65].executed);

    for (size_t i = 0; i < 65; i++)
        for (int again = 0; again < 10; again++)
            EQUAL(flexsc_cancel(&events[i]), 0);
    EQUAL(flexsc_main_loop(), 0);
    EQUAL(done, LENGTH(events));
    for (size_t i = 0; i < LENGTH(events); i++)
        CHECK(events[i].ret == -EINTR && events[i].cancelled);
}

static void post_again(struct flexsc_event *done)
{
    static size_t heap;
    int *left = done->data;

    if (!heap)
        heap = mallinfo2().uordblks + 1;
    EQUAL(mallinfo2().uordblks + 1, heap);
    if (--*left > 0)
        EQUAL(post_getpid(done), 0);
}

TEST(handlers_reuse_events_without_allocating)
{
    int left = 500;

    event = (struct flexsc_event){.handler = post_again, .data = &left};
    EQUAL(flexsc_init(), 0);
    EQUAL(result(post_getpid(&event)), getpid());
    EQUAL(left, 0);
}
