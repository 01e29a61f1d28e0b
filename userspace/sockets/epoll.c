// SPDX-License-Identifier: MIT
/*
 * epoll. The library keeps the interests of exposed sockets, and the kernel keeps the rest. A slot
 * watches the kernel's epoll, so that it is asked only when it may have something.
 */
#include "sockets.h"

#define SERVED_EVENTS                                                                    \
    (EPOLLIN | EPOLLOUT | EPOLLRDNORM | EPOLLWRNORM | EPOLLRDHUP | EPOLLPRI | EPOLLERR | \
     EPOLLHUP | EPOLLET | EPOLLONESHOT)

static void dequeue(struct descriptor *socket)
{
    struct interest *interest = &socket->interest;

    if (!interest->epoll || !interest->queued)
        return;
    TAILQ_REMOVE(&interest->epoll->ready, socket, interest.link);
    interest->epoll->nr_ready--;
    interest->queued = false;
}

/* Whether it is ready is left to harvest(). */
void queue_if_wanted(struct descriptor *socket)
{
    struct interest *interest = &socket->interest;

    if (!interest->epoll || interest->queued || interest->disarmed)
        return;
    TAILQ_INSERT_TAIL(&interest->epoll->ready, socket, interest.link);
    interest->epoll->nr_ready++;
    interest->queued = true;
}

void drop_interest(struct descriptor *socket)
{
    dequeue(socket);
    socket->interest = (struct interest){0};
}

static long tell_kernel(const struct descriptor *socket, int operation)
{
    const struct interest *interest = &socket->interest;

    return RAW(SYS_epoll_ctl, fd_of(interest->epoll), operation, fd_of(socket), &interest->event);
}

/* It is watched even when the answer is no, so that the next waiter stays in the library. */
static bool can_serve(struct descriptor *epoll)
{
    return (epoll->slot != FLEXSC_NO_SLOT || expose(epoll, EPOLL, 0)) && !epoll->kernel_waiters;
}

bool take_interest(struct descriptor *socket)
{
    struct interest *interest = &socket->interest;

    if (!interest->epoll)
        return true;
    /* The kernel does not say whether one of those has fired. */
    if ((interest->event.events & EPOLLONESHOT) || !can_serve(interest->epoll) ||
        tell_kernel(socket, EPOLL_CTL_DEL))
        return false;
    interest->in_kernel = false;
    return true;
}

void return_interest(struct descriptor *socket)
{
    struct interest *interest = &socket->interest;

    dequeue(socket);
    if (interest->epoll && !interest->in_kernel && !interest->disarmed)
        interest->in_kernel = !tell_kernel(socket, EPOLL_CTL_ADD);
}

static long change_in_library(struct descriptor *socket, struct descriptor *epoll, int operation,
                              const struct epoll_event *event)
{
    if ((operation == EPOLL_CTL_ADD) != !socket->interest.epoll)
        return operation == EPOLL_CTL_ADD ? -EEXIST : -ENOENT;
    drop_interest(socket);
    if (operation == EPOLL_CTL_DEL)
        return 0;

    socket->interest = (struct interest){.epoll = epoll, .event = *event};
    if (socket->kind == PRIVATE) {
        return_to_kernel(socket);
    } else {
        queue_if_wanted(socket);
        wake_sleepers();
    }
    return 0;
}

static long change(int epoll_fd, int operation, int fd, const struct epoll_event *event)
{
    if (kind_of(fd) == PLAIN || operation < EPOLL_CTL_ADD || operation > EPOLL_CTL_MOD ||
        (operation != EPOLL_CTL_DEL && !event))
        return UNSERVED;
    LOCK_SCOPE;
    struct descriptor *socket = look_up(fd);
    struct descriptor *epoll = kind_of(epoll_fd) == EPOLL ? &descriptors[epoll_fd] : NULL;
    struct interest *interest = &socket->interest;

    if (socket->kind == CLOSING)
        return -EBADF;
    if (!epoll || socket->kind == EPOLL || (interest->epoll && interest->epoll != epoll) ||
        (operation != EPOLL_CTL_DEL && (event->events & ~SERVED_EVENTS)) ||
        (operation == EPOLL_CTL_ADD && socket->kind >= CONNECTION && !can_serve(epoll)))
        fall_back(socket);
    if (socket->kind == PLAIN || !epoll || (interest->epoll && interest->epoll != epoll))
        return UNSERVED;
    if (interest->disarmed || (socket->kind != PRIVATE && epoll->slot != FLEXSC_NO_SLOT))
        return served(change_in_library(socket, epoll, operation, event));

    /* Noted, in case the socket is exposed later. */
    long result = RAW(SYS_epoll_ctl, epoll_fd, operation, fd, event);

    if (!result && operation == EPOLL_CTL_DEL)
        drop_interest(socket);
    else if (!result)
        *interest = (struct interest){.epoll = epoll, .event = *event, .in_kernel = true};
    return result;
}

EXPORT int epoll_ctl(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
    return ANSWER(change(epoll_fd, operation, fd, event),
                  LIBC(epoll_ctl)(epoll_fd, operation, fd, event));
}

static int harvest(struct descriptor *epoll, struct epoll_event *events, int room)
{
    int count = 0;

    take_events();
    /* A level-triggered socket goes to the back, and must not be reported twice. */
    for (uint32_t left = epoll->nr_ready; left && count < room && epoll->nr_ready; left--) {
        struct descriptor *socket = TAILQ_FIRST(&epoll->ready);
        struct interest *interest = &socket->interest;

        dequeue(socket);
        if (look_up(fd_of(socket))->kind < CONNECTION)
            continue;
        uint32_t ready = readiness(socket, interest->event.events);

        if (!ready)
            continue;
        events[count++] = (struct epoll_event){ready, interest->event.data};
        interest->disarmed = interest->event.events & EPOLLONESHOT;
        if (!(interest->event.events & EPOLLET))
            queue_if_wanted(socket);
    }
    return count;
}

static int ask_kernel(struct descriptor *epoll, struct epoll_event *events, int room)
{
    if (!room || epoll->kind != EPOLL || !LOAD(slot_of(epoll)->stirred))
        return 0;
    EXCHANGE(slot_of(epoll)->stirred, 0);
    long count = RAW(SYS_epoll_wait, fd_of(epoll), events, room, 0);

    if (count <= 0)
        return 0;
    /* What is level-triggered stays ready without stirring anything. */
    STORE(slot_of(epoll)->stirred, 1);
    return (int)count;
}

/* The two sources take turns to go first, so that neither can starve the other. */
static int gather(struct descriptor *epoll, struct epoll_event *events, int room)
{
    int count = 0;

    epoll->kernel_first = !epoll->kernel_first;
    if (epoll->kernel_first)
        count = ask_kernel(epoll, events, room);
    count += harvest(epoll, events + count, room - count);
    /* With no events yet, the harvest may have just handed a socket to the kernel. */
    if (!epoll->kernel_first || !count)
        count += ask_kernel(epoll, events + count, room - count);
    return count;
}

EXPORT int epoll_pwait2(int fd, struct epoll_event *events, int room,
                        const struct timespec *timeout, const sigset_t *mask)
{
    if (kind_of(fd) != EPOLL || room <= 0 || !is_valid(timeout))
        return LIBC(epoll_pwait2)(fd, events, room, timeout, mask);
    lock();
    struct descriptor *epoll = &descriptors[fd];
    struct waiter waiter = new_waiter(timeout, mask, false);
    uint32_t serial = epoll->serial;

    while (epoll->serial == serial && epoll->kind == EPOLL && epoll->slot != FLEXSC_NO_SLOT) {
        prepare(&waiter);
        int result = gather(epoll, events, room);

        if (result || (epoll->kind == EPOLL && (result = doze(&waiter, NULL, 0)))) {
            served(result);
            unlock();
            return (int)report(result == -ETIMEDOUT ? 0 : result);
        }
    }

    struct timespec left;

    epoll->kernel_waiters += epoll->serial == serial;
    unlock();
    int result = LIBC(epoll_pwait2)(fd, events, room, time_left(&waiter, &left), mask);
    LOCK_SCOPE;

    epoll->kernel_waiters -= epoll->serial == serial;
    return result;
}

EXPORT int epoll_pwait(int fd, struct epoll_event *events, int room, int timeout_ms,
                       const sigset_t *mask)
{
    if (kind_of(fd) != EPOLL)
        return LIBC(epoll_pwait)(fd, events, room, timeout_ms, mask);
    return epoll_pwait2(fd, events, room, FROM_MS(timeout_ms), mask);
}

EXPORT int epoll_wait(int fd, struct epoll_event *events, int room, int timeout_ms)
{
    return epoll_pwait(fd, events, room, timeout_ms, NULL);
}

static int adopt_epoll(int fd)
{
    LOCK_SCOPE;
    struct descriptor *epoll = adopt(fd, EPOLL);

    if (epoll)
        TAILQ_INIT(&epoll->ready);
    return fd;
}

EXPORT int epoll_create(int size)
{
    return adopt_epoll(LIBC(epoll_create)(size));
}

EXPORT int epoll_create1(int flags)
{
    return adopt_epoll(LIBC(epoll_create1)(flags));
}
