// SPDX-License-Identifier: MIT
/* The world in which a row runs: building it, and writing down all that a call could change. */
#include <dirent.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/xattr.h>

#include "calls.h"

/* Times before this were set on purpose. */
enum {
    LONG_AGO = 1000000
};

pid_t world_child;

static void move(long fd, int to)
{
    OK(dup2((int)OK(fd), to));
    close((int)fd);
}

static void move_pair(const int fds[2], int to)
{
    move(fds[0], to);
    move(fds[1], to + 1);
}

static void make_files(void)
{
    int fds[2];

    OK(unshare(CLONE_NEWNS));
    OK(mount("world", "/mnt", "tmpfs", 0, NULL));
    OK(chdir("/mnt"));
    write_file("file", "0123456789");
    OK(setxattr("file", "user.a", "value", 5, 0));
    OK(mkdir("dir", 0755));
    OK(symlink("file", "link"));
    move(open("file", O_RDWR), FILE_FD);
    move(open("other", O_RDWR | O_CREAT, 0644), OTHER_FD);
    move(open(".", O_RDONLY), DIR_FD);

    OK(pipe(fds));
    move_pair(fds, PIPE_IN);
    OK(write(PIPE_OUT, "piped", 5));
    OK(pipe(fds));
    move_pair(fds, EMPTY_IN);
}

static int bound_to(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = (int)OK(socket(AF_UNIX, SOCK_STREAM, 0));

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    OK(bind(fd, (struct sockaddr *)&address, sizeof(address)));
    return fd;
}

static void make_local_sockets(void)
{
    int fds[2], client = bound_to("client");

    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    move_pair(fds, UNIX_FD);
    OK(write(UNIX_PEER, "stream", 6));
    move(socket(AF_UNIX, SOCK_STREAM, 0), UNBOUND_FD);
    move(bound_to("bound"), BOUND_FD);
    move(bound_to("listener"), LISTEN_FD);
    OK(listen(LISTEN_FD, 8));
    OK(connect(client, (void *)&(struct sockaddr_un){AF_UNIX, "listener"},
               sizeof(struct sockaddr_un)));
}

/* Ports are fixed, and free again at once, so that both worlds have the same addresses. */
static int on_port(int type, int port, int peer)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = (int)OK(socket(AF_INET, type, 0));

    OK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
    OK(bind(fd, (struct sockaddr *)&address, sizeof(address)));
    address.sin_port = htons(peer);
    if (peer)
        OK(connect(fd, (struct sockaddr *)&address, sizeof(address)));
    return fd;
}

static void make_network(void)
{
    move(on_port(SOCK_STREAM, 7000, 0), TCP_LISTEN_FD);
    OK(listen(TCP_LISTEN_FD, 8));
    move(on_port(SOCK_STREAM, 7001, 7000), TCP_PEER);
    move(accept(TCP_LISTEN_FD, NULL, NULL), TCP_FD);
    on_port(SOCK_STREAM, 7002, 7000);
    move(on_port(SOCK_DGRAM, 7003, 0), UDP_FD);
    move(on_port(SOCK_DGRAM, 7004, 7003), UDP_PEER);

    OK(write(TCP_PEER, "segment", 7));
    OK(write(UDP_PEER, "datagram", 8));
    OK(poll(&(struct pollfd){TCP_FD, POLLIN, 0}, 1, -1));
    OK(poll(&(struct pollfd){UDP_FD, POLLIN, 0}, 1, -1));
}

/* In a new namespace, the first object of each kind has ID 0. */
static void make_ipc(void)
{
    const struct {
        long type;
        char text[4];
    } message = {1, "abc"};

    OK(unshare(CLONE_NEWIPC));
    EQUAL(shmget(1, PAGE, IPC_CREAT | 0600), 0);
    OK(shmat(0, (void *)SEGMENT, 0));
    EQUAL(semget(1, 1, IPC_CREAT | 0600), 0);
    EQUAL(msgget(1, IPC_CREAT | 0600), 0);
    OK(msgsnd(0, &message, sizeof(message.text), 0));
    move(mq_open("/queue", O_CREAT | O_RDWR, 0600,
                 &(struct mq_attr){.mq_maxmsg = 4, .mq_msgsize = 16}),
         QUEUE_FD);
    OK(mq_send(QUEUE_FD, "queued", 6, 2));
}

static void exit_with_three(void)
{
    _exit(3);
}

void make_world(unsigned flags)
{
    sigset_t signals;

    make_files();
    make_local_sockets();
    move(epoll_create1(0), EPOLL_FD);
    OK(epoll_ctl(EPOLL_FD, EPOLL_CTL_ADD, PIPE_IN, &(struct epoll_event){EPOLLIN, {.u64 = 42}}));
    move(timerfd_create(CLOCK_MONOTONIC, 0), TIMER_FD);
    move(inotify_init(), INOTIFY_FD);
    OK(inotify_add_watch(INOTIFY_FD, "dir", IN_CREATE));
    move(syscall(SYS_pidfd_open, getpid(), 0), PID_FD);

    OK(mmap((void *)AREA, 4 * PAGE, PROT_READ | PROT_WRITE,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
    *(char *)AREA = 'a';
    OK(syscall(SYS_mlock, AREA + 3 * PAGE, PAGE));

    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGPIPE);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    if (flags & NET)
        make_network();
    if (flags & IPC)
        make_ipc();
    if (flags & CHILD)
        world_child = start_child(exit_with_three);
}

static void describe_file(FILE *to, const char *name)
{
    char data[64] = "", attributes[64] = "";
    struct stat status;

    OK(lstat(name, &status));
    if (S_ISLNK(status.st_mode))
        OK(readlink(name, data, sizeof(data) - 1));
    else if (S_ISREG(status.st_mode))
        snprintf(data, sizeof(data), "%.60s", read_file(name));
    lgetxattr(name, "user.a", attributes, sizeof(attributes) - 1);
    fprintf(to, "%s: mode %o owner %d:%d links %lu size %ld blocks %ld time %ld '%s' '%s' %zd\n",
            name, status.st_mode, status.st_uid, status.st_gid, status.st_nlink, status.st_size,
            status.st_blocks, status.st_mtime < LONG_AGO ? status.st_mtime : 0, data, attributes,
            llistxattr(name, NULL, 0));
}

static void describe_descriptor(FILE *to, int fd)
{
    struct flock lock = {.l_type = F_WRLCK};
    struct pollfd events = {fd, POLLIN | POLLOUT | POLLRDHUP, 0};
    int unread = -1, listening = -1, keep_alive = -1;
    char data[32] = "";
    struct stat status;

    if (fstat(fd, &status))
        return;
    poll(&events, 1, 0);
    ioctl(fd, FIONREAD, &unread);
    if (S_ISSOCK(status.st_mode)) {
        recv(fd, data, sizeof(data) - 1, MSG_PEEK | MSG_DONTWAIT);
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof(int)});
        getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &keep_alive, &(socklen_t){sizeof(int)});
    } else if (S_ISREG(status.st_mode)) {
        fcntl(fd, F_OFD_GETLK, &lock);
    }
    fprintf(to,
            "fd %d: mode %o flags %o %d at %ld events %x unread %d '%s' options %d %d lock %d\n",
            fd, status.st_mode, fcntl(fd, F_GETFL), fcntl(fd, F_GETFD), lseek(fd, 0, SEEK_CUR),
            events.revents, unread, data, listening, keep_alive, lock.l_type);
}

static void describe_memory(FILE *to)
{
    for (long page = AREA; page <= SEGMENT + PAGE; page += PAGE) {
        unsigned char resident, byte = 0;

        if (syscall(SYS_mincore, page, PAGE, &resident))
            continue;
        /* Only a locked page refuses this, and only a writable one takes the call's output. */
        bool locked = syscall(SYS_msync, page, PAGE, MS_INVALIDATE);
        bool writable = syscall(SYS_getcpu, page + 8, NULL, NULL) == 0;

        memcpy(&byte, (void *)page, 1);
        fprintf(to, "page %lx: %d %d %d '%d'\n", page, resident & 1, locked, writable, byte);
    }
}

static void describe_process(FILE *to)
{
    struct itimerspec timer;
    struct itimerval alarm;
    struct rlimit limit;
    char directory[64];
    sigset_t pending;
    int other = open("/mnt/file", O_RDONLY);

    timerfd_gettime(TIMER_FD, &timer);
    getitimer(ITIMER_REAL, &alarm);
    getrlimit(RLIMIT_CORE, &limit);
    sigpending(&pending);
    fprintf(to, "in %s umask %o timers %d %d core %lu signals %d %d children %d flock %ld\n",
            getcwd(directory, sizeof(directory)), umask(022), timer.it_value.tv_sec > 0,
            alarm.it_value.tv_sec > 0, limit.rlim_cur, sigismember(&pending, SIGUSR1),
            sigismember(&pending, SIGPIPE),
            waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT),
            syscall(SYS_flock, other, LOCK_EX | LOCK_NB));
    close(other);
}

static void describe_ipc(FILE *to)
{
    struct shmid_ds segment = {0};
    struct msqid_ds messages = {0};
    struct mq_attr queue = {0};
    mqd_t named = mq_open("/queue", O_RDONLY);

    shmctl(0, IPC_STAT, &segment);
    msgctl(0, IPC_STAT, &messages);
    mq_getattr(QUEUE_FD, &queue);
    fprintf(to, "ipc %lu %d %lu %ld %ld %d\n", segment.shm_nattch, semctl(0, 0, GETVAL),
            messages.msg_qnum, queue.mq_curmsgs, queue.mq_flags, named >= 0);
    mq_close(named);
}

void describe_world(FILE *to, unsigned flags)
{
    struct dirent **names;
    int count = (int)OK(scandir("/mnt", &names, NULL, alphasort));
    char path[300];

    /* Descriptors first: closing a file, as the others do, drops the process's locks on it. */
    for (int fd = 3; fd <= LAST_FD; fd = fd == 12 ? FIRST_FD : fd + 1)
        describe_descriptor(to, fd);
    for (int i = 0; i < count; i++) {
        snprintf(path, sizeof(path), "/mnt/%s", names[i]->d_name);
        if (names[i]->d_name[0] != '.')
            describe_file(to, path);
        free(names[i]);
    }
    free((void *)names);
    describe_memory(to);
    describe_process(to);
    if (flags & IPC)
        describe_ipc(to);
}
