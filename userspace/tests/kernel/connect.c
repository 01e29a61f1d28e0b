// SPDX-License-Identifier: MIT
/* connect() gives the trapping call's results, whether it parks or holds a thread. */
#include <netinet/in.h>

#include "../support/posted.h"

static struct sockaddr_in address;

#define CONNECT(fd) CALL(connect, fd, &address, sizeof(address))

static int new_socket(int flags)
{
    return (int)OK(socket(AF_INET, SOCK_STREAM | flags, 0));
}

/* Its queue is full, so it ignores a SYN until it has accepted. */
static int full_listener(void)
{
    int listener = tcp_listener();

    OK(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    OK(listen(listener, 0));
    tcp_connect(listener);
    return listener;
}

TEST(a_connect_that_waits_ends_as_the_trapping_one)
{
    int listener = full_listener(), fd = new_socket(0);
    struct call call;

    start();
    post_blocked(&call, CONNECT(fd));
    EQUAL(cancel(&call), -EINTR);
    EQUAL(call.outcome, FLEXSC_OUTCOME_CANCELLED | FLEXSC_OUTCOME_RESTARTABLE);
    OK(close(fd));

    post_blocked(&call, CONNECT(fd = new_socket(0)));
    OK(shutdown(fd, SHUT_RDWR));
    EQUAL(await(&call), -ECONNRESET);

    post_blocked(&call, CONNECT(fd = new_socket(0)));
    OK(connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)));
    EQUAL(await(&call), -EPIPE);

    post_blocked(&call, CONNECT(fd = new_socket(0)));
    OK(accept(listener, NULL, NULL));
    EQUAL(await(&call), 0);
    EQUAL(run(CONNECT(fd)), -EISCONN);
    EQUAL(run(CONNECT(new_socket(SOCK_NONBLOCK))), -EINPROGRESS);
    EQUAL(run(CALL(connect, new_socket(0), NULL, sizeof(address))), -EFAULT);

    post_blocked(&call, CONNECT(fd = new_socket(0)));
    OK(close(listener));
    EQUAL(await(&call), -ECONNREFUSED);
    EQUAL(run(CONNECT(fd)), -ECONNREFUSED);
}

TEST_ONCE(pending_connects_need_no_threads)
{
    static struct call calls[200];
    long parked = counter("parked");

    full_listener();
    start();
    for (size_t i = 0; i < LENGTH(calls); i++)
        post(&calls[i], CONNECT(new_socket(0)));
    EQUAL(flexsc__wait(&core, 0, NULL), 0);
    EQUAL(counter("parked") - parked, LENGTH(calls));
    EQUAL(live_syscall_threads(), 0);
}
