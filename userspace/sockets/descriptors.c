// SPDX-License-Identifier: MIT
/* What each descriptor is, and its way into the rings and out again. */
#include "sockets.h"

struct descriptor descriptors[MAX_DESCRIPTORS];
int nr_descriptors;

static void reset(struct descriptor *descriptor, enum kind kind)
{
    *descriptor = (struct descriptor){
        .kind = kind,
        .serial = descriptor->serial + 1,
        .slot = FLEXSC_NO_SLOT,
    };
}

static bool is_closed(const struct descriptor *closing)
{
    return LOAD(slot_of(closing)->generation) != closing->generation;
}

struct descriptor *look_up(int fd)
{
    struct descriptor *descriptor = &descriptors[fd];

    if (descriptor->kind < CONNECTION)
        return descriptor;
    if (LOAD(arena.control->flags) & FLEXSC_PUMP_GONE)
        restart_pump();

    if (descriptor->kind == CLOSING) {
        if (is_closed(descriptor))
            reset(descriptor, PLAIN);
    } else if (descriptor->slot != FLEXSC_NO_SLOT &&
               (LOAD(slot_of(descriptor)->flags) & FLEXSC_SLOT_HAND_OVER)) {
        /* A listener may only be short of descriptors, and gets another chance. */
        if (descriptor->kind == LISTENER)
            stop_accepting(descriptor);
        else
            fall_back(descriptor);
    }
    return descriptor;
}

struct descriptor *adopt(int fd, enum kind kind)
{
    /* stdio reaches the first three without passing through us. */
    if (fd <= STDERR_FILENO || fd >= MAX_DESCRIPTORS)
        return NULL;
    if (fd >= nr_descriptors)
        nr_descriptors = fd + 1;
    reset(&descriptors[fd], kind);
    return &descriptors[fd];
}

void attach(struct descriptor *descriptor, enum kind kind, uint32_t slot)
{
    descriptor->slot = slot;
    arena.users[slot] = descriptor;
    STORE(descriptor->kind, kind);
    totals.exposed += kind == CONNECTION;
}

bool expose(struct descriptor *descriptor, enum kind kind, int accept_flags)
{
    struct flexsc_expose request = {.fd = fd_of(descriptor), .accept_flags = accept_flags};

    if (descriptor->barred || !open_arena() || !take_interest(descriptor))
        return false;
    long slot = arena_call(FLEXSC_SOCKETS_EXPOSE, (uintptr_t)&request);

    if (slot < 0) {
        /* Room may come, but no other refusal will change. */
        descriptor->barred = slot != -ENOSPC;
        return_interest(descriptor);
        return false;
    }
    attach(descriptor, kind, slot);
    queue_if_wanted(descriptor);
    return true;
}

void detach(struct descriptor *descriptor)
{
    if (descriptor->slot == FLEXSC_NO_SLOT)
        return;
    arena.users[descriptor->slot] = NULL;
    arena_call(FLEXSC_SOCKETS_DETACH, descriptor->slot);
    descriptor->slot = FLEXSC_NO_SLOT;
}

void return_to_kernel(struct descriptor *descriptor)
{
    return_interest(descriptor);
    /* The kernel's epoll cannot be given an interest that is disarmed, so we remember that. */
    STORE(descriptor->kind, descriptor->barred && !descriptor->interest.disarmed ? PLAIN : PRIVATE);
}

static void finish_closing(struct descriptor *closing)
{
    /* Only a pump that has gone leaves it open, and then nobody can have reused the slot. */
    if (!is_closed(closing) && arena_call(FLEXSC_SOCKETS_SYNC, 0) && !is_closed(closing))
        arena_call(FLEXSC_SOCKETS_DETACH, closing->slot);
    reset(closing, PLAIN);
}

static void give_up_epoll(struct descriptor *epoll, void (*on_member)(struct descriptor *))
{
    for (int fd = 0; fd < nr_descriptors; fd++) {
        if (descriptors[fd].kind != PLAIN && descriptors[fd].interest.epoll == epoll) {
            on_member(&descriptors[fd]);
            drop_interest(&descriptors[fd]);
        }
    }
    detach(epoll);
    STORE(epoll->kind, PLAIN);
}

void fall_back(struct descriptor *descriptor)
{
    descriptor->barred = true;
    switch (descriptor->kind) {
    case CONNECTION:
        totals.fallbacks++;
        detach(descriptor);
        return_to_kernel(descriptor);
        break;
    case PRIVATE:
        return_to_kernel(descriptor);
        break;
    case LISTENER:
        stop_accepting(descriptor);
        break;
    case EPOLL:
        give_up_epoll(descriptor, fall_back);
        break;
    case CLOSING:
        finish_closing(descriptor);
        break;
    default:
        break;
    }
}

void fall_back_fd(int fd)
{
    if (kind_of(fd) == PLAIN)
        return;
    LOCK_SCOPE;
    fall_back(&descriptors[fd]);
}

void fall_back_on_sockets(void)
{
    for (int fd = 0; fd < nr_descriptors; fd++)
        if (descriptors[fd].kind != PLAIN && descriptors[fd].kind != EPOLL)
            fall_back(&descriptors[fd]);
}

void retire(void)
{
    arena.retired = true;
    fall_back_on_sockets();
    for (int fd = 0; fd < nr_descriptors; fd++)
        if (descriptors[fd].kind == EPOLL)
            fall_back(&descriptors[fd]);
}

void forget(struct descriptor *descriptor)
{
    drop_interest(descriptor);
    if (descriptor->kind == EPOLL)
        give_up_epoll(descriptor, drop_interest);
    fall_back(descriptor);
    if (descriptor->kind == LEFTOVERS)
        close_leftovers(descriptor);
    reset(descriptor, PLAIN);
}

uint32_t readiness(struct descriptor *descriptor, uint32_t wanted)
{
    const uint32_t readable = POLLIN | POLLRDNORM;

    switch (descriptor->kind) {
    case CONNECTION:
        return stream_readiness(descriptor, wanted);
    case LISTENER:
        return unread_bytes(descriptor) ? wanted & readable : 0;
    case LEFTOVERS:
        return wanted & readable;
    default:
        return POLLNVAL;
    }
}
