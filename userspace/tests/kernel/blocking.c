// SPDX-License-Identifier: MIT
/* Calls that block: a sibling taking over, and cancellation. */
#include <poll.h>
#include <sys/mman.h>

#include "../support/posted.h"

TEST(a_read_and_its_write_complete_in_one_batch)
{
    struct call reader, writer;
    char byte = 0;
    int fds[2];

    start();
    OK(pipe(fds));
    post(&reader, CALL(read, fds[0], &byte, 1));
    post(&writer, CALL(write, fds[1], "x", 1));
    EQUAL(await(&reader), 1);
    EQUAL(await(&writer), 1);
    EQUAL(byte, 'x');
}

TEST(calls_around_a_blocked_one_complete)
{
    struct call before, blocked, after;
    char byte;
    int fds[2];

    start();
    OK(pipe(fds));
    post(&before, CALL(getpid));
    post(&blocked, CALL(read, fds[0], &byte, 1));
    post(&after, CALL(getppid));
    EQUAL(await(&before), getpid());
    EQUAL(await(&after), getppid());
    CHECK(!blocked.done);
}

TEST(many_blocked_threads_finish_and_are_reaped)
{
    struct call calls[40];
    char bytes[LENGTH(calls)] = {0};
    int fds[2];

    start();
    OK(pipe(fds));
    for (size_t i = 0; i < LENGTH(calls); i++)
        post_blocked(&calls[i], CALL(read, fds[0], &bytes[i], 1));
    COMPARE(live_syscall_threads(), >=, LENGTH(calls));

    OK(write(fds[1], (char[LENGTH(calls)]){0}, LENGTH(calls)));
    for (size_t i = 0; i < LENGTH(calls); i++)
        EQUAL(await(&calls[i]), 1);
    EVENTUALLY(live_syscall_threads() <= 6);
    COMPARE(run(ON_A_THREAD), >, 0);
}

TEST(dup2_over_the_last_writer_gives_end_of_file)
{
    int fds[2], null = (int)OK(open("/dev/null", O_WRONLY));
    struct pollfd reader = {.events = POLLIN};

    start();
    OK(pipe(fds));
    EQUAL(run(CALL(dup2, null, fds[1])), fds[1]);
    reader.fd = fds[0];
    EQUAL(poll(&reader, 1, 0), 1);
    EQUAL(reader.revents, POLLHUP);
}

TEST(cancelling_says_whether_the_call_could_restart)
{
    struct call reader, receiver, sleeper;
    int pipe_fds[2], sockets[2];
    char byte;

    start();
    OK(pipe(pipe_fds));
    tcp_pair(sockets);
    post_blocked(&reader, CALL(read, pipe_fds[0], &byte, 1));
    post_blocked(&receiver, CALL(recvfrom, sockets[0], &byte, 1));
    post_blocked(&sleeper, CALL(nanosleep, (&(struct timespec){1000, 0})));

    EQUAL(cancel(&reader), -EINTR);
    EQUAL(reader.outcome, FLEXSC_OUTCOME_CANCELLED | FLEXSC_OUTCOME_RESTARTABLE);
    EQUAL(cancel(&receiver), -EINTR);
    EQUAL(receiver.outcome, FLEXSC_OUTCOME_CANCELLED | FLEXSC_OUTCOME_RESTARTABLE);
    EQUAL(cancel(&sleeper), -EINTR);
    EQUAL(sleeper.outcome, FLEXSC_OUTCOME_CANCELLED);
}

TEST_ONCE(a_call_cancelled_before_it_begins_has_no_effect)
{
    struct call call;

    start();
    post(&call, CALL(mkdir, "/tmp/never", 0700));
    EQUAL(cancel(&call), -EINTR);
    CHECK(call.outcome & FLEXSC_OUTCOME_NOT_EXECUTED);
    EQUAL(run(CALL(access, "/tmp/never", F_OK)), -ENOENT);
}

static void race_cancel_with_completion(const int fds[2])
{
    for (int round = 0; round < 300; round++) {
        struct call call, next;
        char byte = 0;

        post(&call, CALL(read, fds[0], &byte, 1));
        if (round % 2)
            flexsc__flush(&core);
        OK(write(fds[1], "x", 1));
        if (round % 3 == 0)
            EQUAL(flexsc__wait(&core, 1, NULL), 0);

        /* The byte is delivered exactly once, whichever wins. */
        if (cancel(&call) == -EINTR) {
            EQUAL(byte, 0);
            EQUAL(read(fds[0], &byte, 1), 1);
        } else {
            EQUAL(call.result, 1);
            EQUAL(call.outcome, 0);
        }

        post(&next, CALL(nanosleep, (&(struct timespec){0, 1000})));
        EQUAL(next.index, call.index);
        EQUAL(await(&next), 0);
    }
}

TEST(cancel_racing_completion_completes_once)
{
    int fds[2];

    start();
    OK(pipe(fds));
    race_cancel_with_completion(fds);
    tcp_pair(fds);
    race_cancel_with_completion(fds);
}

TEST(unregistering_cancels_everything)
{
    struct call reader, receiver;
    int pipe_fds[2], sockets[2];
    char byte;

    start();
    OK(pipe(pipe_fds));
    tcp_pair(sockets);
    COMPARE(run(ON_A_THREAD), >, 0);
    post_blocked(&reader, CALL(read, pipe_fds[0], &byte, 1));
    post_blocked(&receiver, CALL(read, sockets[0], &byte, 1));

    OK(syscall(FLEXSC_NR_REGISTER, NULL, 0L));
    collect();
    CHECK(reader.done && reader.result == -EINTR);
    CHECK(receiver.done && receiver.result == -EINTR);
    EVENTUALLY(live_syscall_threads() == 0);
}

static void *volatile faulted_at;

static void note_fault(int sig, siginfo_t *info, void *context)
{
    (void)sig, (void)context;
    EQUAL(info->si_code, SI_KERNEL);
    faulted_at = info->si_addr;
    /* The signal is blocked here, so this one waits. */
    (void)*(volatile char *)info->si_addr;
}

static char *map_a_page_on_disk(void)
{
    int fd = (int)OK(open("/var/tmp", O_TMPFILE | O_RDWR, 0600));

    EQUAL(write(fd, "x", 1), 1);
    OK(fsync(fd));
    EQUAL(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
    char *page = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);

    CHECK(page != MAP_FAILED);
    /* Reading ahead could be over before the fault looks. */
    OK(madvise(page, 1, MADV_RANDOM));
    return page;
}

TEST_ONCE(the_owner_does_not_wait_for_the_disk_in_a_fault)
{
    struct flexsc_params params = {.pages = 1, .flags = FLEXSC_REGISTER_CARRIER};
    const struct sigaction action = {.sa_sigaction = note_fault, .sa_flags = SA_SIGINFO};
    char *page = map_a_page_on_disk();
    int pair[2];

    OK(sigaction(SIGSYS, &action, NULL));
    OK(syscall(FLEXSC_NR_REGISTER, &params, sizeof(params)));
    EQUAL(*(volatile char *)page, 'x');
    EQUAL(faulted_at, page);
    OK(syscall(FLEXSC_NR_REGISTER, NULL, 0L));

    faulted_at = NULL;
    unsetenv("FLEXSC_CORES");
    start();
    EQUAL(*(volatile char *)map_a_page_on_disk(), 'x');
    CHECK(!faulted_at);

    tcp_pair(pair);
    page = map_a_page_on_disk();
    long by_owner = counter("executed_by_owner");

    EQUAL(run(CALL(write, pair[0], page, 1)), 1);
    EQUAL(counter("executed_by_owner"), by_owner);
    EQUAL(run(CALL(write, pair[0], page, 1)), 1);
    EQUAL(counter("executed_by_owner"), by_owner + 1);
}

TEST_ONCE(a_call_is_not_taken_for_idle_because_its_entrys_last_call_was)
{
    struct flexsc_params params = {.pages = 1,
                                   .flags = FLEXSC_REGISTER_CARRIER | FLEXSC_REGISTER_NO_PARKING};
    const struct sigaction action = {.sa_sigaction = note_fault, .sa_flags = SA_SIGINFO};
    static char bytes[1 << 16];
    struct call polled, closing;
    int pair[2];

    OK(sigaction(SIGSYS, &action, NULL));
    tcp_pair(pair);
    OK(setsockopt(pair[0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 600}, sizeof(struct linger)));
    while (send(pair[0], bytes, sizeof(bytes), MSG_DONTWAIT) > 0)
        continue;
    /* This makes room for a page's calls, which the carrier then takes over. */
    start_with(&(struct flexsc_config){.pages = 1});
    flexsc__core_close(&core);
    EQUAL(flexsc__open_on_best(&core, &params, FLEXSC__KERNEL_ENGINE, &(struct flexsc__choice){0}),
          0);

    post_blocked(&polled, CALL(poll, NULL, 0, -1));
    flexsc__cancel(&core, polled.index | FLEXSC_SQ_IF_IDLE);
    COMPARE(await(&polled), <, 0);

    /* A signal would end this close early, with its data unsent. */
    post_blocked(&closing, CALL(close, pair[0]));
    EQUAL(closing.index, polled.index);
    flexsc__cancel(&core, closing.index | FLEXSC_SQ_IF_IDLE);
    EQUAL(flexsc__wait(&core, 0, NULL), 0);
    usleep(100000);
    collect();
    CHECK(!closing.done);
    while (OK(read(pair[1], bytes, sizeof(bytes))) > 0)
        continue;
    EQUAL(await(&closing), 0);
}
