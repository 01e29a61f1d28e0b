// SPDX-License-Identifier: MIT
/*
 * Switching TLS without a trap on CPUs that lack FSGSBASE. Loading FS from an LDT entry does it,
 * but an entry's base has 32 bits. libc puts a thread's TLS on top of its stack, so stacks go low.
 */
#include <asm/ldt.h>
#include <asm/prctl.h>

#include "routes.h"
#include "tls.h"

#define LOW_END (1UL << 32)

enum {
    FIRST_SLOT = 16, /* a program that uses the LDT itself starts from 0 */
    WRITE_LDT = 1,
    LDT_AT_USER_LEVEL = 7,
    GRANULE = 256 << 10,
    NR_GRANULES = LOW_END / GRANULE,
    /* Below this, there is room for a program that is not position-independent, and its heap. */
    FIRST_GRANULE = (256 << 20) / GRANULE,
    MAX_TRIES = 16,
};

static struct {
    uint32_t base;
    bool used;
} slots[LDT_ENTRIES];
static unsigned nr_slots = FIRST_SLOT;
static bool taken[NR_GRANULES];

void load_tls_slowly(struct carrier *carrier, const struct thread *thread)
{
    if (carrier->fs_base == thread_pointer(thread))
        return;
    carrier->fs_base = thread_pointer(thread);
    carrier->tally.tls_traps++;
    RAW(SYS_arch_prctl, ARCH_SET_FS, carrier->fs_base);
}

/* libc reuses stacks, so a free entry often has the right base already. */
static unsigned find_slot(uint32_t base)
{
    unsigned found = nr_slots;

    for (unsigned slot = nr_slots; slot-- > FIRST_SLOT;) {
        if (slots[slot].used)
            continue;
        if (slots[slot].base == base)
            return slot;
        found = slot;
    }
    return found;
}

static bool write_slot(unsigned slot, uint32_t base)
{
    struct user_desc entry = {
        .entry_number = slot,
        .base_addr = base,
        .limit = 0xfffff,
        .seg_32bit = 1,
        .limit_in_pages = 1,
    };

    return slots[slot].base == base || !RAW(SYS_modify_ldt, WRITE_LDT, &entry, sizeof(entry));
}

void assign_selector(struct thread *thread)
{
    uintptr_t base = thread_pointer(thread);

    if (thread->selector || settings.tls_mode != TLS_LDT || base >= LOW_END)
        return;

    lock(&process.tls_lock);
    unsigned slot = find_slot(base);

    if (slot < LDT_ENTRIES && write_slot(slot, base)) {
        slots[slot].base = base;
        slots[slot].used = true;
        nr_slots += slot == nr_slots;
        thread->selector = slot << 3 | LDT_AT_USER_LEVEL;
    }
    unlock(&process.tls_lock);
}

void release_selector(struct thread *thread)
{
    if (thread->selector)
        STORE(slots[thread->selector >> 3].used, false);
    thread->selector = 0;
}

/* Clears the table in a child, since the fork may have come between an LDT write and its record. */
void forget_selectors(void)
{
    while (nr_slots > FIRST_SLOT) {
        nr_slots--;
        slots[nr_slots].base = 0;
        slots[nr_slots].used = false;
    }
}

static void mark(uint64_t address, uint64_t size, bool value)
{
    for (uint64_t at = address; at - address < size && at < LOW_END; at += GRANULE)
        taken[at / GRANULE] = value;
}

/* Returns the address of the highest free range of that size, or 0. */
static uint64_t find_room(uint64_t size)
{
    uint64_t free = 0;

    /* The last granule is left out, so that every address in a stack fits 32 bits. */
    for (unsigned granule = NR_GRANULES - 1; granule-- > FIRST_GRANULE;) {
        free = taken[granule] ? 0 : free + GRANULE;
        if (free >= size)
            return (uint64_t)granule * GRANULE;
    }
    return 0;
}

static long map_low(const uint64_t *args)
{
    long result = -EEXIST;

    lock(&process.tls_lock);
    for (int i = 0; i < MAX_TRIES && result == -EEXIST; i++) {
        uint64_t address = find_room(args[1]);

        if (!address)
            break;
        result = RAW(SYS_mmap, address, args[1], args[2], args[3] | MAP_FIXED_NOREPLACE, args[4],
                     args[5]);
        /* If the program has something there, the range is not tried again. */
        mark(address, args[1], result >= 0 || result == -EEXIST);
    }
    unlock(&process.tls_lock);
    return result < 0 ? NATIVE : result;
}

long route_mmap(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;

    if (unlikely(args[3] == (MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK)) && !args[0] && args[1] &&
        settings.tls_mode == TLS_LDT)
        return map_low(args);
    return route_memory(thread, frame);
}

long route_munmap(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;

    if (args[0] >= LOW_END || args[0] % GRANULE)
        return route_memory(thread, frame);

    lock(&process.tls_lock);
    long result = RAW(SYS_munmap, args[0], args[1]);

    if (!result)
        mark(args[0], args[1], false);
    unlock(&process.tls_lock);
    return result;
}
