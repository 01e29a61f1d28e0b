// SPDX-License-Identifier: MIT
/*
 * The guest's agent: runs programs for the host, over a serial port. It is process 1.
 * With --stdio it serves an ssh connection instead, as process 1 of a namespace.
 *
 * A frame is a header and a payload. The host numbers the jobs. The other end of the protocol
 * is harness/flexlab/backends/agent.py.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/random.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum type {
    PING,      /* both ways */
    SPAWN,     /* the arguments, each ending in NUL */
    SPAWN_TTY, /* a struct winsize, then the arguments */
    READ_FILE, /* a path; answered like a job, but far cheaper than running cat */
    INPUT,     /* data, or nothing for end of file; the host then awaits INPUT_TAKEN */
    SIGNAL,    /* one byte, sent to the job's process group */
    INPUT_TAKEN,
    STDOUT,
    STDERR,
    EXIT, /* a wait status */
};

struct header {
    uint32_t type, job, length;
};

enum {
    MAX_JOBS = 64,
    MAX_PAYLOAD = 1 << 20,
    CHUNK = 1 << 15,
    MAX_OPEN_FILES = 1 << 16,
    /* The host pings every few seconds, so this long a silence means a lost connection. */
    SILENCE_LIMIT_MS = 120000,
};

struct job {
    uint32_t id; /* 0 if the slot is free */
    pid_t pid;
    int fds[3];
    char *input;
    size_t input_length, input_taken;
};

static struct job jobs[MAX_JOBS];
static int port, reply_port;
static bool over_ssh;

static void send_frame(enum type type, uint32_t job, const void *payload, size_t length)
{
    static char frame[sizeof(struct header) + CHUNK];
    size_t size = sizeof(struct header) + length;

    memcpy(frame, &(struct header){type, job, length}, sizeof(struct header));
    memcpy(frame + sizeof(struct header), payload, length);
    for (size_t sent = 0; sent < size;) {
        ssize_t count = write(reply_port, frame + sent, size - sent);

        if (count < 0)
            err(1, "writing to the host");
        sent += count;
    }
}

static void receive(void *buffer, size_t size)
{
    for (size_t received = 0; received < size;) {
        ssize_t count = read(port, (char *)buffer + received, size - received);

        /* The host has gone. */
        if (count <= 0 && over_ssh)
            exit(0);
        if (count <= 0)
            reboot(RB_POWER_OFF);
        received += count;
    }
}

static void send_exit(uint32_t id, int status)
{
    send_frame(EXIT, id, &status, sizeof(status));
}

static void send_failure(uint32_t id, const char *what, int code)
{
    char message[512];

    snprintf(message, sizeof(message), "%.400s: %m\n", what);
    send_frame(STDERR, id, message, strlen(message));
    send_exit(id, W_EXITCODE(code, 0));
}

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static struct job *find_job(uint32_t id)
{
    for (int i = 0; i < MAX_JOBS; i++)
        if (jobs[i].id == id)
            return &jobs[i];
    return NULL;
}

static _Noreturn void execute(char *arguments, size_t length)
{
    char **argv = (char **)calloc(length + 1, sizeof(char *));
    sigset_t none;
    int argc = 0;

    if (!argv || !length)
        _exit(126);
    for (size_t i = 0; i < length; i += strlen(arguments + i) + 1)
        argv[argc++] = arguments + i;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    execvp(argv[0], argv);

    int code = errno == ENOENT ? 127 : 126;

    fprintf(stderr, "%s: %m\n", argv[0]);
    _exit(code);
}

static pid_t fork_with_pipes(int fds[3])
{
    int pipes[3][2];

    for (int i = 0; i < 3; i++)
        if (pipe2(pipes[i], O_CLOEXEC))
            err(1, "pipe");

    pid_t pid = fork();

    if (pid == 0)
        setsid();
    for (int i = 0; i < 3; i++) {
        int childs = i == STDIN_FILENO ? 0 : 1;

        if (pid == 0)
            dup2(pipes[i][childs], i);
        close(pipes[i][childs]);
        fds[i] = pipes[i][!childs];
    }
    return pid;
}

static pid_t fork_with_tty(int fds[3], const struct winsize *size)
{
    pid_t pid = forkpty(&fds[0], NULL, NULL, size);

    if (pid > 0) {
        fcntl(fds[0], F_SETFD, FD_CLOEXEC);
        fds[1] = fcntl(fds[0], F_DUPFD_CLOEXEC, 0);
    }
    return pid;
}

static void spawn(uint32_t id, char *payload, size_t length, bool tty)
{
    size_t skip = tty ? sizeof(struct winsize) : 0;
    struct job *job = find_job(0);

    if (!job) {
        errno = EAGAIN;
        send_failure(id, "too many jobs", 126);
        return;
    }
    *job = (struct job){.fds = {-1, -1, -1}};
    job->pid = tty ? fork_with_tty(job->fds, (struct winsize *)payload) : fork_with_pipes(job->fds);
    if (job->pid == 0)
        execute(payload + skip, length - skip);
    if (job->pid < 0)
        send_failure(id, "fork", 126);
    else
        job->id = id;
    for (int i = 0; i < 3; i++) {
        if (!job->id)
            close_fd(&job->fds[i]);
        else if (job->fds[i] >= 0)
            fcntl(job->fds[i], F_SETFL, O_NONBLOCK);
    }
}

/* Sends the host one chunk from `fd`, and returns the result of read(). */
static ssize_t forward(int fd, enum type type, uint32_t id)
{
    static char chunk[CHUNK];
    ssize_t count = read(fd, chunk, sizeof(chunk));

    if (count > 0)
        send_frame(type, id, chunk, count);
    return count;
}

static void read_file(uint32_t id, const char *path)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t count = -1;

    while (fd >= 0 && (count = forward(fd, STDOUT, id)) > 0)
        continue;
    if (count < 0)
        send_failure(id, path, 1);
    else
        send_exit(id, 0);
    close_fd(&fd);
}

static void feed_input(struct job *job)
{
    ssize_t count =
        write(job->fds[0], job->input + job->input_taken, job->input_length - job->input_taken);

    if (count >= 0)
        job->input_taken += count;
    else if (errno != EAGAIN) /* Nobody is reading. */
        job->input_taken = job->input_length;

    if (job->input_taken == job->input_length) {
        free(job->input);
        job->input = NULL;
        send_frame(INPUT_TAKEN, job->id, "", 0);
    }
}

static void serve_host(void)
{
    struct header header = {0};

    receive(&header, sizeof(header));
    char *payload = header.length <= MAX_PAYLOAD ? calloc(1, header.length + 1) : NULL;

    if (!payload)
        errx(1, "cannot take a frame of %u bytes", header.length);
    receive(payload, header.length);

    struct job *job = find_job(header.job);

    if (header.type == PING) {
        send_frame(PING, 0, "", 0);
    } else if (header.type == SPAWN || header.type == SPAWN_TTY) {
        spawn(header.job, payload, header.length, header.type == SPAWN_TTY);
    } else if (header.type == READ_FILE) {
        read_file(header.job, payload);
    } else if (job && header.type == SIGNAL) {
        /* The job may not have made its process group yet. */
        if (kill(-job->pid, payload[0]))
            kill(job->pid, payload[0]);
    } else if (job && header.type == INPUT && !header.length) {
        close_fd(&job->fds[0]);
    } else if (job && header.type == INPUT) {
        job->input = payload;
        job->input_length = header.length;
        job->input_taken = 0;
        feed_input(job);
        return;
    }
    free(payload);
}

/* A job ends with its first process, even if a daemon still holds its output open. */
static void end_job(struct job *job, int status)
{
    for (int i = 1; i < 3; i++)
        for (int chunks = 0; chunks < MAX_PAYLOAD / CHUNK; chunks++)
            if (forward(job->fds[i], i == 1 ? STDOUT : STDERR, job->id) <= 0)
                break;
    for (int i = 0; i < 3; i++)
        close_fd(&job->fds[i]);
    send_exit(job->id, status);
    free(job->input);
    *job = (struct job){0};
}

static void reap(int signals)
{
    struct signalfd_siginfo info;
    int status;
    pid_t pid;

    if (read(signals, &info, sizeof(info)) < 0)
        err(1, "signalfd");
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
        for (int i = 0; i < MAX_JOBS; i++)
            if (jobs[i].id && jobs[i].pid == pid)
                end_job(&jobs[i], status);
}

static void serve(int signals)
{
    struct pollfd fds[2 + 3 * MAX_JOBS] = {{port, POLLIN, 0}, {signals, POLLIN, 0}};
    struct job *active[MAX_JOBS];
    int count = 0;

    for (struct job *job = jobs; job < jobs + MAX_JOBS; job++) {
        if (!job->id)
            continue;
        fds[2 + 3 * count] = (struct pollfd){job->input ? job->fds[0] : -1, POLLOUT, 0};
        fds[3 + 3 * count] = (struct pollfd){job->fds[1], POLLIN, 0};
        fds[4 + 3 * count] = (struct pollfd){job->fds[2], POLLIN, 0};
        active[count++] = job;
    }
    int ready = poll(fds, 2 + 3 * count, over_ssh ? SILENCE_LIMIT_MS : -1);

    if (!ready)
        errx(1, "the host has fallen silent");
    if (ready < 0)
        return;

    for (int j = 0; j < count; j++) {
        struct job *job = active[j];

        if (fds[2 + 3 * j].revents)
            feed_input(job);
        for (int i = 1; i < 3; i++) {
            if (!fds[2 + 3 * j + i].revents)
                continue;
            ssize_t forwarded = forward(job->fds[i], i == 1 ? STDOUT : STDERR, job->id);

            if (forwarded == 0 || (forwarded < 0 && errno != EAGAIN))
                close_fd(&job->fds[i]);
        }
    }
    if (fds[1].revents)
        reap(signals);
    if (fds[0].revents)
        serve_host();
}

/* The port appears a moment after its driver has started, and connects a moment after that. */
static int open_virtio_port(void)
{
    for (int tries = 0; tries < 1000; tries++, usleep(10000)) {
        glob_t found;

        if (glob("/dev/vport*", 0, NULL, &found))
            continue;
        int fd = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC);

        globfree(&found);
        if (fd >= 0)
            return fd;
    }
    errx(1, "no virtio-serial port");
}

static int open_uart(const char *path)
{
    int fd = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;

    if (fd < 0 || tcgetattr(fd, &modes))
        err(1, "%s", path);
    cfmakeraw(&modes);
    if (tcsetattr(fd, TCSANOW, &modes))
        err(1, "%s", path);
    return fd;
}

/*
 * The emulated CPUs have no RDRAND. Until Linux has seeded itself, each random number for TCP costs
 * a whole ChaCha block, and on gem5, which has no jitter either, getrandom() would wait for ever.
 */
static void trust_entropy(void)
{
    int fd = open("/dev/random", O_WRONLY | O_CLOEXEC);

    if (ioctl(fd, RNDADDTOENTCNT, &(int){256}))
        err(1, "/dev/random");
    close(fd);
}

static void open_port(void)
{
    const char *uart = getenv("flexlab_uart");

    if (over_ssh) {
        port = STDIN_FILENO;
        reply_port = STDOUT_FILENO;
        return;
    }
    trust_entropy();
    port = reply_port = uart ? open_uart(uart) : open_virtio_port();
}

int main(int argc, char **argv)
{
    sigset_t children;

    /* Run by hand, the agent could power a real machine off, or leave its jobs behind. */
    if (getpid() != 1)
        errx(2, "only flexlab starts this program");
    over_ssh = argc == 2 && strcmp(argv[1], "--stdio") == 0;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    signal(SIGPIPE, SIG_IGN);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){MAX_OPEN_FILES, MAX_OPEN_FILES});

    int signals = signalfd(-1, &children, SFD_CLOEXEC);

    open_port();
    send_frame(PING, 0, "", 0);
    for (;;)
        serve(signals);
}
