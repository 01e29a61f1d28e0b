// SPDX-License-Identifier: MIT
/* One round: owners that act at random, while a vandal rewrites the first one's shared memory. */
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "fuzz.h"

enum {
    /* Enough for a send to fill a socket. */
    BUFFER_SIZE = 1 << 18,
    TCP = 8,
    LISTENER = 11,
    FIRST_FILE,
    NR_FDS = FIRST_FILE + 4,
    MAX_ACTIONS = 400,
};

struct owner {
    uint64_t random;
    struct flexsc_params params; /* of its last registration; earlier mappings stay */
    uint32_t sq_tail;
};

/* Mapped, so that a sanitizer has no say in what the kernel writes there. */
static char *buffer;
static struct iovec iov[2];
static struct msghdr message = {.msg_iov = iov, .msg_iovlen = 2};
static const struct timespec short_time = {0, 200000}, long_time = {1000, 0};
static struct owner first;
static off_t position;
static struct pollfd polled = {.events = POLLIN};

static void *in_map(const struct flexsc_params *params, uint32_t offset)
{
    return (char *)(uintptr_t)params->map_addr + offset;
}

/* Ends the round as failed if the call gave an error that is not in the list, which ends in 0. */
static void expect(long result, const int *errors)
{
    while (result == -1 && *errors != errno)
        if (!*errors++)
            _exit(1);
}

static void register_at_random(struct owner *owner)
{
    uint64_t *random = &owner->random;
    uint32_t cpus = sysconf(_SC_NPROCESSORS_ONLN), start = below(random, cpus), cores[4];
    struct flexsc_params params = {
        .flags = (below(random, 3) ? 0 : FLEXSC_REGISTER_NO_PARKING) |
                 (below(random, 4) ? 0 : FLEXSC_REGISTER_CARRIER),
        .pages = 1 + below(random, 3),
        .spin_us = below(random, 2) * 100,
        .nr_cores = below(random, 2) ? 1 + below(random, cpus < 4 ? cpus : 4) : 0,
        .cores = (uintptr_t)cores,
    };
    size_t size = below(random, 16) ? sizeof(params) : below(random, sizeof(params));

    for (uint32_t i = 0; i < LENGTH(cores); i++)
        cores[i] = (start + i) % cpus;
    if (!below(random, 4))
        ((uint8_t *)&params)[below(random, sizeof(params))] = below(random, 256);

    long result = syscall(FLEXSC_NR_REGISTER, &params, size);

    expect(result, (int[]){EINVAL, EFAULT, EBUSY, EDQUOT, ENOMEM, 0});
    if (result == 0) {
        owner->params = params;
        owner->sq_tail = 0;
        totals->registrations++;
    }
}

static struct flexsc__call random_call(uint64_t *random)
{
    long fd = below(random, NR_FDS + 2), other = below(random, NR_FDS);
    long size = (long[]){0, 1, 100, BUFFER_SIZE}[below(random, 4)];
    long flags =
        (long[]){0, 0, MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, MSG_NOSIGNAL}[below(random, 6)];
    char *data = below(random, 16) ? buffer : NULL;
    long file = FIRST_FILE + below(random, 3);
    const char *path =
        (const char *[]){"/etc/passwd", "/tmp", "/dev/null", "/no"}[below(random, 4)];
    const struct flexsc__call *calls[] = {
        CALL(sendfile, fd, below(random, 8) ? file : other, below(random, 2) ? &position : NULL,
             size),
        CALL(pread64, file, data, size, below(random, BUFFER_SIZE)),
        CALL(fadvise64, file, 0, 0, POSIX_FADV_DONTNEED),
        CALL(openat, AT_FDCWD, path, O_RDONLY),
        CALL(newfstatat, fd, below(random, 2) ? path : "", data, AT_EMPTY_PATH),
        CALL(fstat, fd, data),
        CALL(poll, &polled, 1, (long)below(random, 3) - 1),
        CALL(epoll_wait, below(random, 4) ? NR_FDS - 1 : fd, data, 4, (long)below(random, 3) - 1),
        CALL(epoll_ctl, NR_FDS - 1, 1 + below(random, 3), fd, buffer),
        CALL(read, fd, data, size),
        CALL(read, fd, data, size),
        CALL(write, fd, data, size),
        CALL(readv, fd, iov, 2),
        CALL(writev, fd, iov, 2),
        CALL(recvfrom, fd, data, size, flags, buffer, buffer + 256),
        CALL(sendto, fd, data, size, flags),
        CALL(recvmsg, fd, &message, flags),
        CALL(sendmsg, fd, &message, flags),
        CALL(accept4, below(random, 2) ? LISTENER : fd, 0, 0, 0),
        CALL(nanosleep, below(random, 2) ? &short_time : &long_time),
        CALL(getppid),
        CALL(gettid),
        CALL(poll, 0, 0, 1),
        CALL(times),
        below(random, 4) ? CALL(getpid) : CALL(dup2, fd, other),
        below(random, 4) ? CALL(getpid) : CALL(shutdown, fd, below(random, 3)),
        below(random, 4) ? CALL(getpid) : CALL(close, fd),
    };

    return *calls[below(random, LENGTH(calls))];
}

static void push(struct owner *owner, uint32_t word, bool publish)
{
    uint32_t *sq = in_map(&owner->params, owner->params.sq_offset);
    struct flexsc_control *control = in_map(&owner->params, 0);

    sq[owner->sq_tail++ % owner->params.sq_size] = word;
    if (publish)
        __atomic_store_n(&control->sq_tail, owner->sq_tail, __ATOMIC_RELEASE);
}

static uint32_t random_index(uint64_t *random, const struct flexsc_params *params)
{
    return below(random, (uint64_t)params->pages * FLEXSC_ENTRIES_PER_PAGE);
}

/* Into any entry, whether or not it is in flight. */
static void submit(struct owner *owner, const struct flexsc__call *call, unsigned flags)
{
    struct flexsc_entry *entries = in_map(&owner->params, owner->params.entries_offset);
    uint32_t index = random_index(&owner->random, &owner->params);

    if (call->nr == SYS_sendfile && below(&owner->random, 2))
        flags |= FLEXSC_ENTRY_DONT_WAIT;
    if (call->nr == SYS_recvfrom && below(&owner->random, 2))
        flags |= FLEXSC_ENTRY_PICK_BUFFER;
    entries[index] = (struct flexsc_entry){
        .nr = call->nr,
        .nargs = FLEXSC_MAX_ARGS,
        .status = FLEXSC_STATUS_SUBMITTED,
        .flags = flags | below(&owner->random, 2),
    };
    memcpy(entries[index].args, call->args, sizeof(call->args));
    /* Now and then, half a chain. */
    push(owner, index, !(flags & FLEXSC_ENTRY_LINK) || !below(&owner->random, 64));
}

static void submit_some(struct owner *owner)
{
    for (uint32_t n = 1 + below(&owner->random, below(&owner->random, 8) ? 4 : 80); n; n--) {
        struct flexsc__call call = random_call(&owner->random);

        submit(owner, &call, 0);
    }
}

static void submit_chain(struct owner *owner)
{
    uint64_t *random = &owner->random;
    bool forwarded = false;

    for (uint32_t n = below(random, below(random, 16) ? 5 : 2 * FLEXSC_MAX_CHAIN); n; n--) {
        struct flexsc__call call = random_call(random);
        unsigned flags = FLEXSC_ENTRY_LINK | (below(random, 3) ? 0 : FLEXSC_ENTRY_FORWARD);

        if (forwarded && !below(random, 3))
            flags |= FLEXSC_ENTRY_TAKE(below(random, 3));
        forwarded |= flags & FLEXSC_ENTRY_FORWARD;
        submit(owner, &call, flags);
    }

    /* Calls that can be fused. A shutdown is rare, since the socket is of little use after it. */
    long socket = TCP + below(random, 2), size = (long[]){1, 5000, BUFFER_SIZE}[below(random, 3)];
    bool ends = !below(random, 16);

    submit(owner, CALL(sendto, socket, buffer, 100), FLEXSC_ENTRY_LINK);
    if (!ends || below(random, 2))
        submit(owner, CALL(sendfile, socket, FIRST_FILE + below(random, 2), &position, size),
               ends ? FLEXSC_ENTRY_LINK : 0);
    if (ends)
        submit(owner, CALL(shutdown, socket, SHUT_WR), 0);
}

static void offer_buffers(struct owner *owner)
{
    struct flexsc_control *control = in_map(&owner->params, 0);

    for (uint32_t n = below(&owner->random, 8); n; n--)
        control->buffers[control->buffers_tail++ % FLEXSC_NR_BUFFERS] =
            below(&owner->random, 8) ? (uintptr_t)buffer : 8;
}

static void wait_briefly(struct owner *owner)
{
    struct flexsc_control *control = in_map(&owner->params, 0);
    struct timespec deadline;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_nsec += below(&owner->random, 1000000);
    expect(syscall(FLEXSC_NR_WAIT, 0L, (long)below(&owner->random, 4), &deadline),
           (int[]){EINVAL, EINTR, ETIMEDOUT, ENXIO, 0});
    control->cq_head = control->cq_tail;
}

static void connect_once_more(void)
{
    struct sockaddr_storage address;
    socklen_t length = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

    if (getsockname(LISTENER, (struct sockaddr *)&address, &length) == 0)
        (void)connect(fd, (struct sockaddr *)&address, length);
}

static void disturb(struct owner *owner)
{
    switch (below(&owner->random, 10)) {
    case 0:
        syscall(FLEXSC_NR_REGISTER, NULL, 0L);
        /* fall through */
    case 1:
        register_at_random(owner);
        break;
    case 2:
        if (syscall(SYS_fork) == 0)
            _exit(syscall(FLEXSC_NR_WAIT, 0L, 0L, NULL) == 0);
        break;
    case 3:
        /* Each makes new credentials, and so retires every syscall thread. */
        syscall(SYS_setresuid, -1L, 65533L + below(&owner->random, 2), -1L);
        break;
    case 4:
        unshare(below(&owner->random, 2) ? CLONE_FS : CLONE_FILES);
        break;
    case 5:
        syscall(FLEXSC_NR_WAIT, (long)FLEXSC_WAIT_WAKE, (long)getpid(), NULL);
        syscall(FLEXSC_NR_WAIT, (long)FLEXSC_WAIT_COMPARE,
                (long)getpid() + below(&owner->random, 8), NULL);
        break;
    case 6:
        connect_once_more();
        break;
    case 7:
        offer_buffers(owner);
        break;
    default:
        send((int)below(&owner->random, NR_FDS), "x", 1, MSG_DONTWAIT);
    }
}

static void *act(void *data)
{
    struct owner *owner = data;

    while (!owner->params.map_addr)
        register_at_random(owner);
    for (uint32_t n = below(&owner->random, MAX_ACTIONS); n; n--, totals->actions++) {
        uint32_t choice = below(&owner->random, 10);

        if (choice < 2)
            submit_some(owner);
        else if (choice < 3)
            submit_chain(owner);
        else if (choice < 6)
            wait_briefly(owner);
        else if (choice < 9)
            for (int i = 0; i < 8; i++)
                push(owner,
                     random_index(&owner->random, &owner->params) | FLEXSC_SQ_CANCEL |
                         (below(&owner->random, 8) ? 0 : FLEXSC_SQ_IF_IDLE),
                     true);
        else
            disturb(owner);
    }
    return NULL;
}

static void vandalise(uint64_t *random, const struct flexsc_params *params)
{
    struct flexsc_entry *entry = in_map(params, params->entries_offset);
    uint32_t *words = in_map(params, 0), value = below(random, below(random, 2) ? 256 : 1UL << 32);

    entry += random_index(random, params);
    switch (below(random, 6)) {
    case 0: /* the control block, or a ring */
        words[below(random, params->entries_offset / sizeof(*words))] = value;
        break;
    case 1:
        ((struct flexsc_control *)words)->sq_tail += value % 8;
        break;
    case 2:
        ((struct flexsc_control *)words)->cq_head = value;
        break;
    case 3: /* nargs, status or flags */
        ((uint8_t *)entry)[4 + below(random, 3)] = value;
        break;
    case 4:
        entry->args[below(random, FLEXSC_MAX_ARGS)] = value;
        break;
    default:
        entry->nr = below(random, 4) ? random_call(random).nr : value | 512;
    }
}

static void *be_a_vandal(void *seed)
{
    uint64_t random = (uintptr_t)seed;
    /* A copy, so that it never sees half of a new registration. */
    const struct flexsc_params params = first.params;

    for (;;) {
        for (int i = 0; i < 20; i++)
            vandalise(&random, &params);
        message.msg_iovlen = below(&random, 3);
        polled.fd = (int)below(&random, NR_FDS);
        position = (off_t)below(&random, 60000) - 1;
        usleep(300);
    }
    return NULL;
}

static void on_signal(int number)
{
    (void)number;
}

static void set_the_stage(void)
{
    int fds[2];

    signal(SIGUSR1, on_signal);
    signal(SIGPIPE, on_signal);
    signal(SIGCHLD, SIG_IGN);
    buffer = (char *)OK(
        mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    iov[0] = (struct iovec){buffer, 10};
    iov[1] = (struct iovec){buffer + 10, BUFFER_SIZE - 10};

    /* Descriptors 0 to 15, since all were closed. */
    OK(pipe(fds));
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, fds));
    tcp_pair(fds);
    OK(socket(AF_INET, SOCK_DGRAM, 0));
    EQUAL(tcp_listener(), LISTENER);
    OK(open("/usr/bin/env", O_RDONLY));
    OK(write((int)OK(open("/tmp", O_TMPFILE | O_RDWR, 0600)), buffer, 50000));
    OK(open("/proc/version", O_RDONLY));
    EQUAL(epoll_create1(0), NR_FDS - 1);
}

void play_round(uint64_t seed)
{
    static struct owner second;
    pthread_t thread;

    set_the_stage();
    first.random = seed * 0x9E3779B97F4A7C15U;
    second.random = ~first.random;
    while (!first.params.map_addr)
        register_at_random(&first);

    if (below(&first.random, 3))
        pthread_create(&thread, NULL, be_a_vandal, (void *)(uintptr_t)seed);
    if (below(&first.random, 2))
        pthread_create(&thread, NULL, act, &second);
    act(&first);

    switch (below(&first.random, 5)) {
    case 0:
        execl("/usr/bin/true", "true", NULL);
        break;
    case 1:
        syscall(SYS_exit, 0L);
        break;
    case 2:
        signal(SIGABRT, SIG_DFL);
        abort();
    case 3:
        /* The vandal may crash, which is one more way to end. */
        signal(SIGSEGV, SIG_DFL);
        munmap(in_map(&first.params, 0), first.params.map_size);
        syscall(FLEXSC_NR_WAIT, 0L, 1L, &short_time);
        break;
    default:
        break;
    }
}
