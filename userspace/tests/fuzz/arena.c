// SPDX-License-Identifier: MIT
/* A round on an arena of exposed sockets: two threads use it at random, and rewrite its memory. */
#include <linux/flexsc_sockets.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "fuzz.h"

enum {
    NR_FDS = 24,
    MAX_ACTIONS = 600
};

static struct flexsc_arena_params params;
static int arena, listener, epoll;
static struct sockaddr_storage address;
static char *map, bytes[3 * FLEXSC_MIN_RING_BYTES];

static void ring(uint32_t number)
{
    struct flexsc_arena_control *control = (void *)map;
    uint32_t *dirty = (void *)(map + params.dirty_offset);

    dirty[control->dirty_tail % params.queue_size] = number;
    __atomic_fetch_add(&control->dirty_tail, 1, __ATOMIC_SEQ_CST);
}

/* Mostly what the library might do, so that connections live long enough to matter. */
static void use_slot(uint64_t *random)
{
    uint32_t number = below(random, params.slots);
    struct flexsc_slot *slot = (struct flexsc_slot *)(map + params.slots_offset) + number;
    uint32_t choice = below(random, 16);

    if (choice < 6)
        slot->rx_head = slot->rx_tail;
    else if (choice < 12)
        slot->tx_tail = slot->tx_head + below(random, params.ring_bytes + 1);
    else if (choice < 14)
        slot->requests = below(random, 8);
    else if (choice < 15)
        ((uint32_t *)slot)[below(random, sizeof(*slot) / 4)] += below(random, 1 << 14);
    else
        ((uint32_t *)map)[below(random, params.rings_offset / 4)] = below(random, UINT32_MAX);
    ring(below(random, 32) ? number : below(random, UINT32_MAX));
}

static void use_arena(uint64_t *random, int fd)
{
    struct flexsc_arena_wait wait = {
        .sequence = ((struct flexsc_arena_control *)map)->sequence,
        .flags = below(random, 3),
        .pollfds = below(random, 4) ? (uintptr_t) & (struct pollfd){fd, POLLIN, 0} : 1,
        .nr_pollfds = below(random, 2),
    };
    uint32_t choice = below(random, 8);

    if (choice < 3)
        ioctl(arena, FLEXSC_SOCKETS_EXPOSE,
              &(struct flexsc_expose){fd, below(random, 2) * SOCK_NONBLOCK});
    else if (choice < 4)
        ioctl(arena, FLEXSC_SOCKETS_DETACH, below(random, params.slots + 1));
    else if (choice < 5)
        ioctl(arena, FLEXSC_SOCKETS_WAIT, &wait);
    else
        ioctl(arena, choice < 7 ? FLEXSC_SOCKETS_SYNC : FLEXSC_SOCKETS_KICK);
}

static void use_socket(uint64_t *random, int fd)
{
    int flags = MSG_DONTWAIT | MSG_NOSIGNAL | (below(random, 16) ? 0 : MSG_OOB);
    uint32_t choice = below(random, 16);

    if (choice < 5)
        send(fd, bytes, below(random, sizeof(bytes)), flags);
    else if (choice < 8)
        recv(fd, bytes, below(random, sizeof(bytes)), flags);
    else if (choice < 11)
        (void)connect(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), (struct sockaddr *)&address,
                      sizeof(address));
    else if (choice < 12)
        epoll_ctl(epoll, 1 + (int)below(random, 3), fd, &(struct epoll_event){.events = EPOLLIN});
    else if (choice < 13)
        shutdown(fd, (int)below(random, 3));
    else if (choice < 14)
        (void)connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
    else if (fd != arena)
        close(fd);
}

static void *act(void *seed)
{
    uint64_t random = (uintptr_t)seed;
    struct flexsc__call pump = *CALL(ioctl, arena, FLEXSC_SOCKETS_PUMP);

    for (uint32_t left = below(&random, MAX_ACTIONS); left; left--, totals->actions++) {
        uint32_t choice = below(&random, 32);
        int fd = (int)below(&random, NR_FDS);

        if (choice < 10) {
            use_slot(&random);
        } else if (choice < 20) {
            use_arena(&random, fd);
        } else if (choice < 30) {
            use_socket(&random, fd);
        } else if (core.nr_free) {
            uint32_t index = flexsc__submit(&core, &pump);

            flexsc__wait(&core, 1, &(struct timespec){0});
            if (!below(&random, 4))
                flexsc__cancel(&core, index);
        } else if (!below(&random, 8) && fork() == 0) {
            _exit(ioctl(arena, FLEXSC_SOCKETS_SYNC) == 0);
        }
    }
    return NULL;
}

void play_arena_round(uint64_t seed)
{
    uint64_t random = seed * 0x9E3779B97F4A7C15U;
    uint32_t last = sysconf(_SC_NPROCESSORS_ONLN) - 1;
    pthread_t thread;
    int fds[2];

    signal(SIGUSR1, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);
    start_with(&(struct flexsc_config){.pages = 1, .cores = &last, .nr_cores = below(&random, 2)});
    params = (struct flexsc_arena_params){.slots = 1 + below(&random, 12),
                                          .ring_bytes = FLEXSC_MIN_RING_BYTES,
                                          .spin_us = below(&random, 100)};
    arena = (int)OK(open(FLEXSC_SOCKETS_DEVICE, O_RDWR | O_CLOEXEC));
    OK(ioctl(arena, FLEXSC_SOCKETS_SETUP, &params));
    map = (char *)OK(mmap(NULL, params.map_size, PROT_READ | PROT_WRITE, MAP_SHARED, arena, 0));
    totals->registrations++;

    epoll = (int)OK(epoll_create1(0));
    listener = tcp_listener();
    OK(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    for (int i = 0; i < 3; i++)
        tcp_pair(fds);

    pthread_create(&thread, NULL, act, (void *)(uintptr_t)~random);
    act((void *)(uintptr_t)random);
    if (below(&random, 2))
        execl("/usr/bin/true", "true", NULL);
}
