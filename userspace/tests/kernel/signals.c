// SPDX-License-Identifier: MIT
/* Signals that calls raise, and stops, freezers and debuggers that get in their way. */
#include <dirent.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "../support/posted.h"

static volatile sig_atomic_t handled, handled_by;

static void count_signal(int number)
{
    (void)number;
    handled++;
    handled_by = gettid(); // NOLINT(bugprone-signal-handler): a plain system call
}

static int broken(bool socket)
{
    int fds[2];

    OK(socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, fds) : pipe(fds));
    close(fds[0]);
    return fds[1];
}

static bool use_socket;

static void write_to_broken_pipe(void)
{
    start();
    run(CALL(write, broken(use_socket), "x", 1));
    /* The signal is sent before the result shows, but may take a moment to arrive. */
    pause();
}

TEST(sigpipe_kills_by_default)
{
    for (int i = 0; i < 2; i++) {
        use_socket = i;
        EQUAL(reap_child(start_child(write_to_broken_pipe)), SIGPIPE);
    }
    start();
    EQUAL(run(CALL(sendto, broken(true), "x", 1, MSG_NOSIGNAL)), -EPIPE);
}

TEST(sigpipe_can_be_ignored_or_handled)
{
    start();
    for (int socket = 0; socket < 2; socket++) {
        signal(SIGPIPE, SIG_IGN);
        EQUAL(run(CALL(write, broken(socket), "x", 1)), -EPIPE);

        signal(SIGPIPE, count_signal);
        COMPARE(run(ON_A_THREAD), >, 0);
        EQUAL(handled, socket);
        EQUAL(run(CALL(write, broken(socket), "x", 1)), -EPIPE);
        EVENTUALLY(handled == socket + 1);
        EQUAL(handled_by, gettid());
    }
}

TEST(a_kept_signal_is_reported_and_not_raised)
{
    start();
    for (int socket = 0; socket < 2; socket++) {
        struct link write = {.call = CALL(write, broken(socket), "x", 1),
                             .flags = FLEXSC_ENTRY_KEEP_SIGNAL};

        run_chain(&write, 1);
        EQUAL(write.result, -EPIPE);
        EQUAL(write.outcome, FLEXSC_OUTCOME_SIGPIPE);
    }
}

TEST(the_file_size_limit_raises_sigxfsz)
{
    int fd = (int)OK(open("/tmp", O_TMPFILE | O_WRONLY, 0600));

    start();
    EQUAL(run(CALL(write, fd, "x", 1)), 1);
    signal(SIGXFSZ, count_signal);
    OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1, 1}));
    EQUAL(run(CALL(write, fd, "x", 1)), -EFBIG);
    EVENTUALLY(handled == 1);
}

TEST(a_handler_ends_the_wait_but_not_the_calls)
{
    struct call call;
    int fds[2];
    char byte;

    start();
    OK(pipe(fds));
    post_blocked(&call, CALL(read, fds[0], &byte, 1));
    signal(SIGALRM, count_signal);
    ualarm(20000, 20000);
    EQUAL(flexsc__wait(&core, 1, NULL), -EINTR);
    ualarm(0, 0);
    EQUAL(handled_by, gettid());

    OK(write(fds[1], "x", 1));
    EQUAL(await(&call), 1);
}

static int progress[2], data_pipe[2], data_socket[2];

/* A sleep that began anew after each disturbance would never end. */
static void be_disturbed(void)
{
    struct call reader, receiver, sleeper;
    char byte;

    start();
    post_blocked(&reader, CALL(read, data_pipe[0], &byte, 1));
    post_blocked(&receiver, CALL(read, data_socket[0], &byte, 1));
    post(&sleeper, CALL(nanosleep, (&(struct timespec){0, 400000000})));
    OK(write(progress[1], "s", 1));
    EQUAL(await(&sleeper), 0);

    CHECK(!reader.done && !receiver.done);
    OK(write(progress[1], "w", 1));
    EQUAL(await(&reader), 1);
    EQUAL(await(&receiver), 1);
}

static void for_each_thread(pid_t process, void (*visit)(pid_t, long *), long *sum)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/task", process);
    DIR *tasks = opendir(path);

    CHECK(tasks);
    for (struct dirent *task; (task = readdir(tasks));)
        if (task->d_name[0] != '.')
            visit((pid_t)strtol(task->d_name, NULL, 10), sum);
    closedir(tasks);
}

static void count_if_running(pid_t thread, long *sum)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/status", thread);
    *sum += !strstr(read_file(path), "S (sleeping)");
}

static bool all_asleep(pid_t process)
{
    long running = 0;

    for_each_thread(process, count_if_running, &running);
    return !running;
}

static void check_undisturbed(void (*disturb)(pid_t))
{
    char stage;

    OK(pipe(progress));
    OK(pipe(data_pipe));
    tcp_pair(data_socket);
    pid_t child = start_child(be_disturbed);

    close(progress[1]);
    EQUAL(read(progress[0], &stage, 1), 1);
    OK(fcntl(progress[0], F_SETFL, O_NONBLOCK));
    do {
        usleep(20000);
        disturb(child);
    } while (read(progress[0], &stage, 1) < 0);

    EVENTUALLY(all_asleep(child));
    OK(write(data_pipe[1], "x", 1));
    OK(write(data_socket[1], "x", 1));
    EQUAL(reap_child(child), 0);
}

static void stop_and_continue(pid_t child)
{
    int status = 0;

    OK(kill(child, SIGSTOP));
    OK(waitpid(child, &status, WUNTRACED));
    CHECK(WIFSTOPPED(status));
    OK(kill(child, SIGCONT));
}

TEST(stop_and_continue_disturb_nothing)
{
    check_undisturbed(stop_and_continue);
}

static void freeze_and_thaw(pid_t child)
{
    char pid[16];

    snprintf(pid, sizeof(pid), "%d", child);
    write_file(cgroup_file("freezer", "cgroup.procs"), pid);
    write_file(cgroup_file("freezer", "cgroup.freeze"), "1");
    EVENTUALLY(read_number(cgroup_file("freezer", "cgroup.events"), "frozen "));
    write_file(cgroup_file("freezer", "cgroup.freeze"), "0");
}

TEST(the_freezer_disturbs_nothing)
{
    check_undisturbed(freeze_and_thaw);
}

static void attach_to_thread(pid_t thread, long *attached)
{
    int status = 0;

    /* An idle syscall thread may have exited. */
    if (ptrace(PTRACE_SEIZE, thread, 0, 0))
        return;
    OK(ptrace(PTRACE_INTERRUPT, thread, 0, 0));
    OK(waitpid(thread, &status, __WALL));
    if (WIFSTOPPED(status))
        OK(ptrace(PTRACE_DETACH, thread, 0, 0));
    ++*attached;
}

static void attach_and_detach(pid_t child)
{
    long attached = 0;

    for_each_thread(child, attach_to_thread, &attached);
    COMPARE(attached, >, 1);
}

TEST(a_debugger_disturbs_nothing)
{
    check_undisturbed(attach_and_detach);
}
