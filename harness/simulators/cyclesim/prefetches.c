// SPDX-License-Identifier: MIT
/*
 * QEMU keeps a guest's registers in the host's, and writes them back only before an access to
 * memory and at the end of a block. So a prefetch waits for the next such place, unless one of its
 * registers changes before that. It then takes them as they were last written back.
 */
#include "prefetches.h"

#include "../layout.h"
#include "qemu.h"

enum {
    MAX_WAITING = 16
};

struct prefetch {
    const struct hint *hint;
    unsigned core;
    uint64_t time;
};

unsigned prefetches_waiting;

static struct prefetch waiting[MAX_WAITING];

static uint64_t read_register(struct cpu *cpu, uint8_t slot)
{
    /* gdb has rax, rbx, rcx, rdx, rsi, rdi, rbp and rsp in that order. */
    static const int numbers[] = {0, 2, 3, 1, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
    static struct bytes *bytes;
    uint64_t value;

    if (slot == NO_SOURCE)
        return 0;
    bytes = bytes ?: g_byte_array_new();
    bytes->length = 0;
    x86_cpu_gdb_read_register(cpu, bytes, numbers[slot - FIRST_GENERAL]);
    memcpy(&value, bytes->data, sizeof(value));
    return value;
}

static void make(const struct prefetch *prefetch)
{
    const struct hint *hint = prefetch->hint;
    struct cpu *cpu = qemu_get_cpu((int)prefetch->core);
    uint64_t address = hint->displacement + read_register(cpu, hint->base) +
                       read_register(cpu, hint->index) * hint->scale;
    uint64_t frame = cpu_get_phys_page_debug(cpu, address & -PAGE_SIZE);

    if (frame != UINT64_MAX)
        core_prefetch(machine.cores[prefetch->core], address,
                      offset_in_ram(frame) + address % PAGE_SIZE, prefetch->time);
}

void prefetches_make(void)
{
    for (unsigned i = 0; i < prefetches_waiting; i++)
        make(&waiting[i]);
    prefetches_waiting = 0;
}

static void make_now(unsigned core, void *hint)
{
    make(&(struct prefetch){hint, core, machine.cores[core]->addressed});
}

static void make_later(unsigned core, void *hint)
{
    if (prefetches_waiting == MAX_WAITING)
        prefetches_make();
    waiting[prefetches_waiting++] = (struct prefetch){hint, core, machine.cores[core]->addressed};
}

static bool changes(const struct op *op, const struct hint *hint)
{
    return memchr(op->results, hint->base, sizeof(op->results)) ||
           memchr(op->results, hint->index, sizeof(op->results));
}

void prefetches_watch(struct qemu_plugin_insn *insn, const struct op *next, const struct op *end,
                      struct hint *hint)
{
    *hint = op_hint(qemu_plugin_insn_data(insn), qemu_plugin_insn_size(insn),
                    qemu_plugin_insn_vaddr(insn));
    while (next < end && !next->accesses && !changes(next, hint))
        next++;
    watch(insn, next == end || next->accesses ? make_later : make_now, hint);
}
