/* SPDX-License-Identifier: MIT */
/*
 * Joins QEMU's NIC to the link, and adds what QEMU leaves out: a real NIC's writes to memory take
 * lines out of the caches. Times are in nanoseconds.
 */
#ifndef CYCLESIM_NIC_H
#define CYCLESIM_NIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Makes the netdev "link", for an e1000 or for a virtio NIC with a queue for each core. */
void nic_open(bool is_virtio, uint64_t throttle_ns);
void nic_deliver(const uint8_t *frame, size_t length);
/*
 * Evicts what the NIC wrote, and throttles its interrupts. Call it between the cores' turns, and no
 * later than nic_next_event().
 */
void nic_serve(uint64_t now);
uint64_t nic_next_event(void);

/* Helpers for both kinds of NIC. nic_evict() evicts the lines that a DMA write covers. */
void nic_evict(uint64_t address, uint64_t length);
uint64_t nic_read(uint64_t address, size_t size);
void nic_write(uint64_t address, size_t size, uint64_t value);

/* Each evicts from the caches what its NIC has written to memory since the last call. */
void e1000_follow(void);
void virtio_follow(unsigned queue);
/* Masks a queue's interrupts, or lets any that is pending through. */
void virtio_mask(unsigned queue, bool masked);

#endif
