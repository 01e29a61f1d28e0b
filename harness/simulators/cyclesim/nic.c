// SPDX-License-Identifier: MIT
/*
 * QEMU's virtio NIC gets a queue for each netdev of one name, and does no more with them. So this
 * file spreads the flows, as receive-side scaling would, and throttles each queue's interrupts.
 */
#include "nic.h"

#include <linux/virtio_net.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <string.h>
#include <sys/param.h>

#include "../layout.h"
#include "link.h"
#include "qemu.h"
#include "turns.h"

enum {
    SOCKET_NETDEV = 5, /* any kind will do that QEMU's NICs have no special code for */
    NETDEV_BYTES = 4096,
};

struct queue {
    struct netdev *netdev;
    bool has_written;      /* the NIC has written to memory since nic_serve() */
    bool has_interrupted;  /* it has interrupted, or tried to, since the last masking */
    uint64_t masked_until; /* 0 unless the queue is masked */
};

static struct queue queues[MAX_CORES];
static unsigned nr_queues;
static bool virtio;
static uint64_t throttle;

void nic_evict(uint64_t address, uint64_t length)
{
    uint64_t line = 1UL << machine.cores[0]->processor.line_bits;

    for (uint64_t at = address & -line; machine.modelled && at < address + length; at += line)
        model_evict(machine.caches, offset_in_ram(at));
}

uint64_t nic_read(uint64_t address, size_t size)
{
    uint64_t value = 0;

    cpu_physical_memory_rw(address, &value, size, false);
    return value;
}

void nic_write(uint64_t address, size_t size, uint64_t value)
{
    cpu_physical_memory_rw(address, &value, size, true);
}

static ssize_t on_sent(struct netdev *netdev, const uint8_t *frame, size_t length)
{
    for (struct queue *queue = queues; queue < queues + nr_queues; queue++)
        queue->has_written |= queue->netdev == netdev;
    link_send(frame, length, turns_now_ns());
    return (ssize_t)length;
}

/* With virtio's header on each frame, checksums and segmentation are offloaded. */
static bool has_header(struct netdev *netdev)
{
    return netdev != NULL;
}

static bool has_header_of(struct netdev *netdev, int length)
{
    return netdev && length == sizeof(struct virtio_net_hdr_v1);
}

void nic_open(bool is_virtio, uint64_t throttle_ns)
{
    static struct netdev_kind kind = {SOCKET_NETDEV, NETDEV_BYTES, on_sent,
                                      .has_header = has_header, .has_header_of = has_header_of};

    virtio = is_virtio;
    /* The e1000 has a throttle of its own. */
    throttle = virtio ? throttle_ns : 0;
    nr_queues = virtio ? machine.nr_cores : 1;
    for (unsigned i = 0; i < nr_queues; i++)
        queues[i].netdev = qemu_new_net_client(&kind, NULL, "cyclesim", "link");
}

/* The link joins two addresses, so the ports of TCP or UDP tell its flows apart. */
static unsigned queue_for(const uint8_t *frame, size_t length)
{
    struct __attribute__((packed)) {
        struct virtio_net_hdr_v1 virtio;
        struct ether_header ethernet;
        struct iphdr ip;
        uint32_t ports;
    } headers = {0};

    memcpy(&headers, frame, MIN(length, sizeof(headers)));
    if (ntohs(headers.ethernet.ether_type) != ETHERTYPE_IP)
        return 0;

    uint64_t hash = headers.ports * 0x9e3779b97f4a7c15UL;

    return ((hash ^ hash >> 32) * 0x9e3779b97f4a7c15UL >> 32) * nr_queues >> 32;
}

void nic_deliver(const uint8_t *frame, size_t length)
{
    struct queue *queue = &queues[virtio ? queue_for(frame, length) : 0];

    qemu_send_packet(queue->netdev, frame, (int)length);
    queue->has_written = true;
}

/* Throttles a queue: the first frame after a pause interrupts at once, and later ones wait. */
static void space_interrupts(unsigned number, uint64_t now)
{
    struct queue *queue = &queues[number];

    if (queue->masked_until && queue->masked_until <= now) {
        virtio_mask(number, false);
        queue->masked_until = 0;
    }
    if (!queue->masked_until && queue->has_interrupted) {
        virtio_mask(number, true);
        queue->masked_until = now + throttle;
        queue->has_interrupted = false;
    }
}

void nic_serve(uint64_t now)
{
    for (unsigned number = 0; number < nr_queues && machine.control->nic; number++) {
        struct queue *queue = &queues[number];

        if (queue->has_written) {
            virtio ? virtio_follow(number) : e1000_follow();
            queue->has_written = false;
            queue->has_interrupted = true;
        }
        if (throttle)
            space_interrupts(number, now);
    }
}

uint64_t nic_next_event(void)
{
    uint64_t next = UINT64_MAX;

    for (const struct queue *queue = queues; queue < queues + nr_queues; queue++)
        next = MIN(next, queue->masked_until ?: UINT64_MAX);
    return next;
}
