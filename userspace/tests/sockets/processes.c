// SPDX-License-Identifier: MIT
/* Sockets that leave the library's hands, and processes that change or end. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "sockets.h"

static struct pair pair;
static int listener;
static size_t *sent;
static char byte;

static void read_the_rest(void)
{
    expect_text(pair.ours, "two");
    send_text(pair.ours, "child");
}

static void start_half_way(void)
{
    pair = exposed_pair();
    send_text(pair.peer, "onetwo");
    expect_text(pair.ours, "one");
    send_text(pair.ours, "parent");
}

TEST(a_child_reads_on_from_a_partial_read)
{
    start_half_way();
    in_child(read_the_rest);
    expect_text(pair.peer, "parentchild");
    EQUAL(fallbacks(), 1);
    /* The rings go on serving the parent's new connections. */
    exposed_pair();
}

TEST(a_spawned_program_reads_on)
{
    char *argv[] = {"head", "-c3", NULL};
    posix_spawn_file_actions_t actions;
    pid_t child;

    start_half_way();
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pair.ours, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, pair.ours, STDOUT_FILENO);
    EQUAL(posix_spawnp(&child, *argv, &actions, NULL, argv, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    EQUAL(reap_child(child), 0);
    expect_text(pair.peer, "parenttwo");
}

static int pass_to_self(int fd)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    int ends[2];

    memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    OK(sendmsg(ends[0], &message, 0));
    OK(recvmsg(ends[1], &message, 0));
    memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
    return fd;
}

TEST(another_name_for_a_socket_reads_on)
{
    char text[8];

    for (int way = 0; way < 4; way++) {
        start_half_way();
        pair.ours = way == 0   ? dup(pair.ours)
                    : way == 1 ? dup2(pair.ours, 500)
                    : way == 2 ? fcntl(pair.ours, F_DUPFD, 0)
                               : pass_to_self(pair.ours);
        read_the_rest();
        expect_text(pair.peer, "parentchild");
    }
    start_half_way();
    EQUAL(dprintf(pair.ours, "%d", 42), 2);
    expect_text(pair.peer, "parent42");
    start_half_way();
    CHECK(fgets(text, 4, fdopen(pair.ours, "r")) && strcmp(text, "two") == 0);
    start_half_way();
    EQUAL(syscall(SYS_read, pair.ours, text, sizeof(text)), 3);
    EQUAL(fallbacks(), 7);
}

static int fill_the_ring(void)
{
    int fd = (int)OK(accept(listener, NULL, NULL));

    *sent = stuff(fd);
    return fd;
}

static void send_and_exit(void)
{
    fill_the_ring();
    _exit(0);
}

static void send_and_die(void)
{
    fill_the_ring();
    raise(SIGKILL);
}

static void send_and_exec(void)
{
    fill_the_ring();
    OK(execlp("true", "true", NULL));
}

static int peer_of(void (*child)(void))
{
    sent = (size_t *)OK(mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    listener = tcp_listener();
    int peer = plain_connect(listener);
    long before = counter("sockets_exposed");

    reap_child(start_child(child));
    EQUAL(counter("sockets_exposed"), before + 1);
    return peer;
}

TEST(what_was_sent_outlives_the_process)
{
    void (*ends[])(void) = {send_and_exit, send_and_die, send_and_exec};

    for (size_t i = 0; i < LENGTH(ends); i++) {
        int peer = peer_of(ends[i]);

        COMPARE(*sent, >, RING);
        expect_stream(peer, 0, *sent);
        EQUAL(read(peer, &byte, 1), 0);
    }
}

static struct sock_fprog *refuse_recvfrom(void)
{
    static struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_recvfrom, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    static struct sock_fprog program = {LENGTH(code), code};

    return &program;
}

TEST(a_filter_binds_a_socket_that_was_exposed)
{
    start_half_way();
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, refuse_recvfrom()));
    FAILS_WITH(recv(pair.ours, &byte, 1, 0), EDOM);
    read_the_rest();
    expect_text(pair.peer, "parentchild");
}

/* On every thread, since the last to exit is the one that empties the rings. */
static void send_and_filter_unseen(void)
{
    long result = SYS_seccomp;

    fill_the_ring();
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(SECCOMP_SET_MODE_FILTER), "S"(SECCOMP_FILTER_FLAG_TSYNC),
                       "d"(refuse_recvfrom())
                     : "rcx", "r11", "memory");
    _exit((int)result);
}

TEST(a_stream_that_cannot_be_finished_is_reset)
{
    static char sink[RING];
    int peer = peer_of(send_and_filter_unseen);
    long result;

    while ((result = read(peer, sink, sizeof(sink))) > 0)
        continue;
    FAILS_WITH(result, ECONNRESET);
}

static void *expose_and_exit(void *unused)
{
    pair = exposed_pair();
    return unused;
}

static void converse(void)
{
    send_text(pair.peer, "ping");
    expect_text(pair.ours, "ping");
    send_text(pair.ours, "pong");
    expect_text(pair.peer, "pong");
}

TEST(the_pump_outlives_its_thread_and_its_user)
{
    pthread_t thread;

    EQUAL(pthread_create(&thread, NULL, expose_and_exit, NULL), 0);
    EQUAL(pthread_join(thread, NULL), 0);
    converse();
    OK(seteuid(65534));
    converse();
    OK(seteuid(0));
    converse();
    EQUAL(fallbacks(), 0);
}

TEST(closing_every_descriptor_spares_the_arena)
{
    pair = exposed_pair();
    for (int fd = STDERR_FILENO + 1; fd < 32; fd++)
        dup2(STDERR_FILENO, fd);
    closefrom(STDERR_FILENO + 1);
    pair = exposed_pair();
    converse();
}

TEST(an_idle_process_uses_no_cpu)
{
    struct rusage before, after;

    pair = exposed_pair();
    converse();
    /* The pump naps for a while before it sleeps. */
    do {
        OK(getrusage(RUSAGE_SELF, &before));
        EQUAL(poll(&(struct pollfd){pair.ours, POLLIN, 0}, 1, 300), 0);
        OK(getrusage(RUSAGE_SELF, &after));
    } while (after.ru_nvcsw - before.ru_nvcsw > 1);

    long spun = counter("spin_ns");

    usleep(100000);
    EQUAL(counter("spin_ns"), spun);
    converse();
}
