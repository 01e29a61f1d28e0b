// SPDX-License-Identifier: MIT
/* The registers and descriptors are those of Intel's 8254x. */
#include "machine.h"
#include "nic.h"
#include "qemu.h"

enum {
    RECEIVE_RING = 0x2800,
    TRANSMIT_RING = 0x3800,
    /* Offsets from the start of either ring's registers */
    BASE_LOW = 0x00,
    BASE_HIGH = 0x04,
    BYTES = 0x08,
    HEAD = 0x10,
    /* A received frame's status */
    CHECKSUMS_IGNORED = 0x04,
    CHECKSUMS_VERIFIED = 0x60,
};

struct descriptor {
    uint64_t buffer;
    uint16_t length, checksum;
    uint8_t status, errors;
    uint16_t special;
};

static uint64_t read_register(unsigned offset)
{
    return nic_read(machine.control->nic + offset, sizeof(uint32_t));
}

/*
 * Marks a frame's checksums as verified, as the real NIC would, and evicts its buffer. QEMU's NIC
 * leaves checksums to Linux, and our link damages nothing.
 */
static void finish_receiving(uint64_t address)
{
    struct descriptor descriptor;

    cpu_physical_memory_rw(address, &descriptor, sizeof(descriptor), false);
    if (!(descriptor.status & CHECKSUMS_IGNORED))
        return;
    descriptor.status ^= CHECKSUMS_IGNORED | CHECKSUMS_VERIFIED;
    cpu_physical_memory_rw(address, &descriptor, sizeof(descriptor), true);
    nic_evict(descriptor.buffer, descriptor.length);
}

static void follow(unsigned ring, uint64_t *seen)
{
    uint64_t head = read_register(ring + HEAD);

    if (head == *seen)
        return;

    uint64_t base = read_register(ring + BASE_HIGH) << 32 | read_register(ring + BASE_LOW);
    uint64_t count = read_register(ring + BYTES) / sizeof(struct descriptor);

    for (; head < count && *seen != head; *seen = (*seen + 1) % count) {
        uint64_t address = base + *seen * sizeof(struct descriptor);

        nic_evict(address, sizeof(struct descriptor));
        if (ring == RECEIVE_RING)
            finish_receiving(address);
    }
}

void e1000_follow(void)
{
    static uint64_t received, transmitted;

    follow(RECEIVE_RING, &received);
    follow(TRANSMIT_RING, &transmitted);
}
