// SPDX-License-Identifier: MIT
#include "link.h"

#include <err.h>
#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "machine.h"
#include "nic.h"
#include "qemu.h"

enum {
    SHORTEST_FRAME = 60,
    /* The preamble, the checksum and the gap. */
    FRAMING_BYTES = 24,
    /* Larger than the longest frame that a NIC offloads, and smaller than a socket's buffer. */
    MESSAGE_BYTES = 96 << 10,
    SLICE_NS = 500000,
};

struct frame {
    STAILQ_ENTRY(frame) next;
    uint64_t arrives;
    uint32_t length;
    uint8_t bytes[];
};

/* What each side sends at an exchange. */
struct message {
    struct outlook outlook;
    uint64_t writes;
    uint8_t frames[MESSAGE_BYTES];
};

STAILQ_HEAD(frames, frame);

static struct frames outgoing = STAILQ_HEAD_INITIALIZER(outgoing);
static struct frames incoming = STAILQ_HEAD_INITIALIZER(incoming);
static uint64_t wire_free;
static int peer;

void link_open(int peer_fd)
{
    peer = peer_fd;
}

static size_t size_for(size_t length)
{
    return roundup(offsetof(struct frame, bytes) + length, sizeof(uint64_t));
}

static struct frame *new_frame(size_t length)
{
    struct frame *frame = calloc(1, size_for(length));

    if (!frame)
        err(1, "cyclesim");
    frame->length = length;
    return frame;
}

static void free_first(struct frames *frames)
{
    struct frame *frame = STAILQ_FIRST(frames);

    STAILQ_REMOVE_HEAD(frames, next);
    free(frame);
}

void link_send(const uint8_t *bytes, size_t length, uint64_t now)
{
    struct frame *frame = new_frame(MAX(length, SHORTEST_FRAME));

    memcpy(frame->bytes, bytes, length);
    wire_free = MAX(wire_free, now) + 8 * (frame->length + FRAMING_BYTES) / LINK_BITS_PER_NS;
    frame->arrives = wire_free + LINK_DELAY_NS;
    STAILQ_INSERT_TAIL(&outgoing, frame, next);
}

void link_deliver(uint64_t now)
{
    for (; link_next_arrival() <= now; free_first(&incoming))
        nic_deliver(STAILQ_FIRST(&incoming)->bytes, STAILQ_FIRST(&incoming)->length);
}

uint64_t link_next_arrival(void)
{
    return STAILQ_EMPTY(&incoming) ? UINT64_MAX : STAILQ_FIRST(&incoming)->arrives;
}

/* Packs the outgoing frames, and returns the message's size. Those that do not fit wait. */
static size_t pack(struct message *message)
{
    size_t used = 0;

    for (; !STAILQ_EMPTY(&outgoing); free_first(&outgoing)) {
        const struct frame *frame = STAILQ_FIRST(&outgoing);

        message->outlook.next_event = MIN(message->outlook.next_event, frame->arrives);
        if (used + size_for(frame->length) > sizeof(message->frames))
            break;
        memcpy(message->frames + used, frame, size_for(frame->length));
        used += size_for(frame->length);
    }
    return offsetof(struct message, frames) + used;
}

static void unpack(const struct message *message, size_t size)
{
    for (size_t at = 0; offsetof(struct message, frames) + at < size;) {
        const struct frame *packed = (const struct frame *)(message->frames + at);
        struct frame *frame = memcpy(new_frame(packed->length), packed, size_for(packed->length));

        STAILQ_INSERT_TAIL(&incoming, frame, next);
        at += size_for(packed->length);
    }
}

static ssize_t swap(struct message *message, size_t size)
{
    if (TEMP_FAILURE_RETRY(send(peer, message, size, MSG_NOSIGNAL)) < 0)
        return -1;
    return TEMP_FAILURE_RETRY(recv(peer, message, sizeof(*message), 0));
}

/*
 * The two plugins wait for each other very often. On a busy host, a thread with a short scheduler
 * slice is woken sooner.
 */
void link_ask_for_short_slices(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {sizeof(attributes), .nice = getpriority(PRIO_PROCESS, 0), .runtime = SLICE_NS};

    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

struct outlook link_exchange(struct outlook ours)
{
    static struct message message;

    message.outlook = ours;
    message.writes = machine.control->writes;

    ssize_t size = (ssize_t)pack(&message);

    ours = message.outlook;
    if (!peer)
        return ours;
    UNLOCKED(size = swap(&message, size));
    /* The other machine has gone, which the harness will hear from its agent. */
    if (size <= 0) {
        peer = 0;
        return ours;
    }
    unpack(&message, size);
    machine.control->peer_writes = message.writes;
    return (struct outlook){MIN(ours.next_event, message.outlook.next_event),
                            MIN(ours.stride, message.outlook.stride)};
}
