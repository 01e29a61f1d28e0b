// SPDX-License-Identifier: MIT
/* A registration that grows while it has calls in every state. */
#include <sys/mman.h>

#include "../support/posted.h"

TEST(calls_go_on_while_the_pages_grow)
{
    struct call parked, blocked, done, unread, many[100];
    int sockets[2], pipe_fds[2];
    char bytes[2];

    tcp_pair(sockets);
    OK(pipe(pipe_fds));
    start_with(&(struct flexsc_config){.pages = 1});
    /* The rings wrap, so that their words have to move. */
    for (int i = 0; i < 300; i++)
        EQUAL(run(CALL(getpid)), getpid());
    post_blocked(&parked, CALL(read, sockets[0], &bytes[0], 1));
    post_blocked(&blocked, CALL(read, pipe_fds[0], &bytes[1], 1));
    post(&done, CALL(getppid));
    EQUAL(flexsc__wait(&core, 1, NULL), 0);
    post(&unread, CALL(getpid));

    grow(2);
    grow(5);
    for (size_t i = 0; i < LENGTH(many); i++)
        post(&many[i], CALL(getpid));
    OK(write(sockets[1], "a", 1));
    OK(write(pipe_fds[1], "b", 1));
    CHECK(await(&parked) == 1 && await(&blocked) == 1 && memcmp(bytes, "ab", 2) == 0);
    CHECK(await(&done) == getppid() && await(&unread) == getpid());
    for (size_t i = 0; i < LENGTH(many); i++)
        EQUAL(await(&many[i]), getpid());
}

TEST_ONCE(a_registration_with_loans_cannot_grow)
{
    struct flexsc_params loans = {.pages = 1, .flags = FLEXSC_REGISTER_LOANS};
    struct flexsc_params more = {.pages = 2, .flags = FLEXSC_REGISTER_GROW};

    OK(syscall(FLEXSC_NR_REGISTER, &loans, sizeof(loans)));
    FAILS_WITH(syscall(FLEXSC_NR_REGISTER, &more, sizeof(more)), EINVAL);
    OK(syscall(FLEXSC_NR_REGISTER, NULL, 0L));

    start_with(&(struct flexsc_config){.pages = 1});
    grow(2);
    EQUAL(run(CALL(getpid)), getpid());
}

static void grow_within_ten_pages(void)
{
    struct flexsc_params *frozen =
        mmap(NULL, sizeof(*frozen), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    *frozen = (struct flexsc_params){.flags = FLEXSC_REGISTER_GROW, .pages = 10};
    OK(mprotect(frozen, sizeof(*frozen), PROT_READ));
    FAILS_WITH(syscall(FLEXSC_NR_REGISTER, frozen, sizeof(*frozen)), ENXIO);

    /* Neither a failure nor the end of a registration may leave any page charged. */
    for (int round = 0; round < 2; round++) {
        start_with(&(struct flexsc_config){.pages = 4});
        EQUAL(flexsc__core_grow(&core, 4), -EINVAL);
        EQUAL(flexsc__core_grow(&core, 11), -EDQUOT);
        FAILS_WITH(syscall(FLEXSC_NR_REGISTER, frozen, sizeof(*frozen)), EFAULT);
        EQUAL(run(CALL(getpid)), getpid());
        grow(7);
        EQUAL(flexsc__core_grow(&core, 8), -EINVAL);
        grow(10);
        EQUAL(run(CALL(getpid)), getpid());
        flexsc__core_close(&core);
    }
}

TEST_ONCE(growth_keeps_to_the_limit_and_fails_cleanly)
{
    with_sysctl("/proc/sys/kernel/flexsc_max_pages", "10", grow_within_ten_pages);
}
