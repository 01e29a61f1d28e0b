// SPDX-License-Identifier: MIT
/* Sockets that change their names or hands, and processes that change or end. */
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "raw.h"
#include "sockets.h"

static struct pair pair;
static char byte;

static void read_the_rest(void)
{
    expect_text(pair.ours, "two");
    send_text(pair.ours, "child");
}

TEST(a_child_reads_on_and_both_can_borrow_again)
{
    pair = half_used_pair();
    in_child(read_the_rest);
    expect_text(pair.peer, "parentchild");

    pair = half_used_pair();
    pid_t child = (pid_t)RAW(SYS_fork);

    if (!child) {
        read_the_rest();
        half_used_pair();
        _exit(0);
    }
    EQUAL(reap_child(child), 0);
    expect_text(pair.peer, "parentchild");
}

TEST(a_spawned_program_reads_on)
{
    char *argv[] = {"head", "-c3", NULL};
    posix_spawn_file_actions_t actions;
    pid_t child;

    pair = half_used_pair();
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pair.ours, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, pair.ours, STDOUT_FILENO);
    EQUAL(posix_spawnp(&child, *argv, &actions, NULL, argv, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    EQUAL(reap_child(child), 0);
    expect_text(pair.peer, "parenttwo");
}

TEST(another_name_for_a_socket_reads_on)
{
    char text[8];

    for (int way = 0; way < 4; way++) {
        pair = half_used_pair();
        pair.ours = way == 0   ? dup(pair.ours)
                    : way == 1 ? dup2(pair.ours, 500)
                    : way == 2 ? fcntl(pair.ours, F_DUPFD, 0)
                               : pass_to_self(pair.ours);
        read_the_rest();
        expect_text(pair.peer, "parentchild");
    }
    pair = half_used_pair();
    EQUAL(dprintf(pair.ours, "%d", 42), 2);
    expect_text(pair.peer, "parent42");
    pair = half_used_pair();
    CHECK(fgets(text, 4, fdopen(pair.ours, "r")) && strcmp(text, "two") == 0);
}

static void *stay(void *unused)
{
    pause();
    return unused;
}

/* The socket lives on under another name, so nothing but the change of number ends its loan. */
TEST(a_number_that_is_reused_has_no_loan)
{
    pthread_t sharer;
    int ends[2];

    OK(pipe(ends));
    EQUAL(pthread_create(&sharer, NULL, stay, NULL), 0);
    for (int way = 0; way < 4; way++) {
        pair = half_used_pair();
        int other = (int)OK(dup(pair.ours));

        if (way == 1)
            EQUAL(RAW(SYS_close, pair.ours), 0);
        else if (way > 1)
            OK(close_range(pair.ours, pair.ours, way == 3 ? CLOSE_RANGE_UNSHARE : 0));
        EQUAL(RAW(SYS_dup2, ends[1], pair.ours), pair.ours);
        send_text(pair.ours, "pipe");
        expect_text(ends[0], "pipe");
        pair.ours = other;
        read_the_rest();
        expect_text(pair.peer, "parentchild");
    }
}

static int ending;

static void *reply(void *unused)
{
    borrow(pair.ours);
    send_text(pair.ours, "last words");
    return unused;
}

static void reply_and_end(void)
{
    pthread_t thread;

    if (ending == 0) {
        EQUAL(pthread_create(&thread, NULL, reply, NULL), 0);
        EQUAL(pthread_join(thread, NULL), 0);
    } else {
        reply(NULL);
    }
    if (ending == 1)
        RAW(SYS_exit_group, 0);
    if (ending == 2 || ending == 3)
        raise(ending == 2 ? SIGKILL : SIGSTOP);
    if (ending == 4)
        execlp("sleep", "sleep", "1000", NULL);
    if (ending == 5)
        OK(setuid(65534));
    while (ending != 6)
        pause();
    for (;;)
        continue;
}

/* The parent keeps the socket open, so no close is there to send the reply. */
TEST(a_reply_arrives_whatever_its_sender_does_next)
{
    for (ending = 0; ending <= 6; ending++) {
        pair = new_pair();
        pid_t child = start_child(reply_and_end);

        expect_text(pair.peer, "last words");
        OK(kill(child, SIGKILL));
        reap_child(child);
    }
}

TEST(a_real_time_thread_that_never_sleeps_gets_its_answer)
{
    cpu_set_t first = {0};

    CPU_SET(0, &first);
    OK(sched_setaffinity(0, sizeof(first), &first));
    OK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){10}));
    pair = new_pair();
    borrow(pair.ours);
    send_text(pair.ours, "x");
    EQUAL(recv(pair.peer, &byte, 1, MSG_DONTWAIT), 1);
    send_text(pair.peer, "y");
    EQUAL(recv(pair.ours, &byte, 1, MSG_DONTWAIT), 1);
}

TEST_STEADY(a_thread_that_turns_real_time_sends_its_replies_first)
{
    pair = half_used_pair();
    OK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){10}));
    EQUAL(unread_bytes(pair.peer), strlen("parent"));
}

TEST(the_library_holds_no_descriptor)
{
    int lowest = (int)OK(dup(0));

    OK(close(lowest));
    pair = half_used_pair();
    OK(close(pair.ours));
    OK(close(pair.peer));
    for (int fd = lowest; fd < lowest + 16; fd++)
        FAILS_WITH(fcntl(fd, F_GETFD), EBADF);
}

TEST(an_idle_process_uses_no_cpu_and_has_no_other_task)
{
    struct rusage before, after;

    pair = half_used_pair();
    expect_text(pair.peer, "parent");
    OK(getrusage(RUSAGE_SELF, &before));
    usleep(300000);
    OK(getrusage(RUSAGE_SELF, &after));
    COMPARE(after.ru_nvcsw - before.ru_nvcsw, <=, 2);
    EQUAL(read_number("/proc/self/status", "Threads:"), 1);
}
