/* SPDX-License-Identifier: MIT */
/* Linux's layout, without KASLR. */
#ifndef CACHESIM_LAYOUT_H
#define CACHESIM_LAYOUT_H

#include <stdbool.h>
#include <stdint.h>

#define PAGE_SIZE 4096UL
#define DIRECT_MAP 0xffff888000000000UL
#define DIRECT_MAP_END 0xffffc88000000000UL
#define IMAGE 0xffffffff80000000UL
#define IMAGE_END 0xffffffffa0000000UL
#define FIXMAP 0xffffffffff000000UL

#define APIC_END_OF_INTERRUPT 0xb0
#define APIC_SEND_INTERRUPT 0x300

/* Linux maps its image and its direct map of memory with large pages. */
static inline bool is_large(uint64_t address)
{
    return (address >= DIRECT_MAP && address < DIRECT_MAP_END) ||
           (address >= IMAGE && address < IMAGE_END);
}

/*
 * Converts a physical address to the offset in RAM that QEMU gives plugins. A large guest's memory
 * beyond 3 GB is at 4 GB.
 */
static inline uint64_t offset_in_ram(uint64_t physical)
{
    return physical >> 32 ? physical - (1UL << 30) : physical;
}

/* Whether a device access, by its virtual address, is to that register of the local APIC. */
static inline bool is_apic_register(uint64_t address, unsigned offset)
{
    return address >= FIXMAP && address % PAGE_SIZE == offset;
}

#endif
