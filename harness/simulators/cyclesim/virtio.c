// SPDX-License-Identifier: MIT
/* The registers and split rings of a virtio NIC on PCI. Each queue is a pair of rings. */
#include <linux/pci_regs.h>
#include <linux/virtio_pci.h>
#include <linux/virtio_ring.h>

#include "machine.h"
#include "nic.h"

enum {
    RECEIVING,
    SENDING,
    RINGS_IN_QUEUE
};

struct ring {
    uint64_t descriptors, used, vector;
    uint16_t size, seen;
};

/*
 * Returns a ring, reading its registers on first use. Selecting it is safe, since Linux selects
 * rings only while it sets the NIC up.
 */
static struct ring *ring_of(unsigned queue, unsigned way)
{
    static struct ring rings[RINGS_IN_QUEUE * MAX_CORES];
    uint64_t registers = machine.control->nic;
    unsigned number = RINGS_IN_QUEUE * queue + way;
    struct ring *ring = &rings[number];

    if (!ring->size) {
        nic_write(registers + VIRTIO_PCI_COMMON_Q_SELECT, sizeof(uint16_t), number);
        ring->size = nic_read(registers + VIRTIO_PCI_COMMON_Q_SIZE, sizeof(uint16_t));
        ring->vector = nic_read(registers + VIRTIO_PCI_COMMON_Q_MSIX, sizeof(uint16_t));
        ring->descriptors = nic_read(registers + VIRTIO_PCI_COMMON_Q_DESCLO, sizeof(uint64_t));
        ring->used = nic_read(registers + VIRTIO_PCI_COMMON_Q_USEDLO, sizeof(uint64_t));
    }
    return ring;
}

static void follow(struct ring *ring)
{
    uint64_t index_at = ring->used + offsetof(struct vring_used, idx);

    for (uint16_t index = nic_read(index_at, sizeof(index)); ring->seen != index; ring->seen++) {
        uint64_t at = ring->used + offsetof(struct vring_used, ring[ring->seen % ring->size]);
        /* The descriptor's number, and then how many bytes the NIC wrote to its buffer. */
        uint64_t element = nic_read(at, sizeof(element)), written = element >> 32;
        uint64_t descriptor = ring->descriptors + (uint32_t)element * sizeof(struct vring_desc);

        nic_evict(index_at, sizeof(index));
        nic_evict(at, sizeof(element));
        if (written)
            nic_evict(nic_read(descriptor, sizeof(uint64_t)), written);
    }
}

void virtio_follow(unsigned queue)
{
    follow(ring_of(queue, RECEIVING));
    follow(ring_of(queue, SENDING));
}

void virtio_mask(unsigned queue, bool masked)
{
    for (unsigned way = 0; way < RINGS_IN_QUEUE; way++) {
        uint64_t entry =
            machine.control->nic_vectors + ring_of(queue, way)->vector * PCI_MSIX_ENTRY_SIZE;

        nic_write(entry + PCI_MSIX_ENTRY_VECTOR_CTRL, sizeof(uint32_t), masked);
    }
}
