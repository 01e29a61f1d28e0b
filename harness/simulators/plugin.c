// SPDX-License-Identifier: MIT
/*
 * The QEMU plugin that feeds a guest's fetches and accesses to the model.
 *
 *     -plugin libcachesim.so,fd=N,isolated=0|1,geometry=LINE_BITS:SETS:WAYS:SETS:WAYS...
 *
 * The tallies go into the file `fd`, by region, core and mode. QEMU must run with -icount, under
 * which one thread runs every core, so nothing here is locked. Callbacks carry their facts in
 * their pointer argument, so nothing is allocated as the run goes on.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "api.h"
#include "flexmark.h"
#include "layout.h"
#include "model.h"
#include "options.h"

/* A callback's argument is a host address, with a mode or a mark above it. */
#define TAG_SHIFT 56
#define HOST_ADDRESS(data) ((uintptr_t)(data) & ((1UL << TAG_SHIFT) - 1))
#define TAG(data) ((uintptr_t)(data) >> TAG_SHIFT)

QEMU_PLUGIN_EXPORT int qemu_plugin_version = QEMU_PLUGIN_VERSION;

static struct geometry geometry;
static struct model *model;
static uint64_t line_size;
static bool isolated; /* with page-table isolation, the kernel's TLB entries are not global */

static bool running;
static uintptr_t guest_memory;
/* `region` points into the shared file's `regions`, or else at `unmeasured`. */
static struct tally *regions, *unmeasured, *region;
static struct actor actor;
static uint64_t executed, settled;

static void become(uint32_t core, enum mode mode)
{
    actor.tally->instructions += executed - settled;
    settled = executed;
    actor = (struct actor){core, mode, &region[core * NR_MODES + mode]};
}

/*
 * QEMU reuses a translated block wherever its frame is mapped, so the virtual address of code is
 * not known here. The frame stands in for it.
 */
static void on_fetch(unsigned core, void *data)
{
    if (!running)
        return;

    enum mode mode = TAG(data);
    uint64_t frame = HOST_ADDRESS(data) - guest_memory;
    struct page page = {mode == KERNEL ? IMAGE + frame : frame, frame, mode == KERNEL};

    if (core != actor.core || mode != actor.mode)
        become(core, mode);
    model_translate(model, &actor, &page, true);
    model_fetch(model, &actor, frame);
}

static void on_access(unsigned core, qemu_plugin_meminfo_t info, uint64_t address, void *unused)
{
    (void)unused;
    if (!running)
        return;

    const struct qemu_plugin_hwaddr *target = qemu_plugin_get_hwaddr(info, address);
    bool store = qemu_plugin_mem_is_store(info);

    if (core != actor.core)
        become(core, (int64_t)address < 0 ? KERNEL : USER);
    if (!target || qemu_plugin_hwaddr_is_io(target)) {
        actor.tally->interrupts += store && is_apic_register(address, APIC_END_OF_INTERRUPT);
        return;
    }

    uint64_t first = qemu_plugin_hwaddr_phys_addr(target);
    uint64_t last = first + (1U << qemu_plugin_mem_size_shift(info)) - 1;

    model_translate(model, &actor, &(struct page){address, first, is_large(address)}, false);
    model_access(model, &actor, first, store);
    if ((first ^ last) >= line_size && (first ^ last) < PAGE_SIZE)
        model_access(model, &actor, last, store);
}

/* QEMU runs a `rep` instruction once for each element. A processor retires it once. */
static void on_repeat(unsigned core, void *instruction)
{
    static void *previous;
    static uint64_t previous_at;

    (void)core;
    if (running && instruction == previous && executed == previous_at + 1)
        settled++;
    previous = instruction;
    previous_at = executed;
}

static void on_flush(unsigned core, void *global)
{
    if (running)
        model_flush_tlbs(model, core, global || isolated);
}

/* A mark reads its own first bytes, which tells where QEMU keeps the guest's memory. */
static void on_mark(unsigned core, qemu_plugin_meminfo_t info, uint64_t address, void *data)
{
    const struct qemu_plugin_hwaddr *target = qemu_plugin_get_hwaddr(info, address);
    unsigned mark = TAG(data);

    if (!target || qemu_plugin_hwaddr_is_io(target))
        return;
    guest_memory = HOST_ADDRESS(data) - qemu_plugin_hwaddr_phys_addr(target);
    if (!running)
        model_clear(model);
    running = mark != FLEXMARK_OFF;
    region = mark < FLEXMARK_REGIONS ? &regions[mark * geometry.cores * NR_MODES] : unmeasured;
    become(core, USER);
}

static void *tagged(const void *host_address, uintptr_t tag)
{
    return (void *)((uintptr_t)host_address | tag << TAG_SHIFT);
}

static bool is_rex(uint8_t byte)
{
    return (byte & 0xf0) == 0x40;
}

static bool is_repeated_string(const uint8_t *code, size_t size)
{
    uint8_t opcode = code[size - 1];
    bool repeated = false;

    for (size_t i = 0; i < size - 1; i++) {
        if (code[i] == 0xf2 || code[i] == 0xf3)
            repeated = true;
        else if (code[i] != 0x66 && !is_rex(code[i]))
            return false;
    }
    return repeated && opcode >= 0xa4 && opcode <= 0xaf;
}

/* Returns the number of the control register that an instruction writes, or -1. */
static int control_register(const uint8_t *code, size_t size)
{
    size_t at = is_rex(code[0]);

    return size == at + 3 && code[at] == 0x0f && code[at + 1] == 0x22 ? code[at + 2] >> 3 & 7 : -1;
}

static void instrument(struct qemu_plugin_insn *insn, uint8_t *host)
{
    static const uint8_t mark[] = {FLEXMARK_BYTES};
    const uint8_t *code = qemu_plugin_insn_data(insn);
    size_t size = qemu_plugin_insn_size(insn);
    bool is_mark = size == sizeof(mark) + 1 && memcmp(code, mark, sizeof(mark)) == 0;
    int control = control_register(code, size);

    if (is_repeated_string(code, size))
        watch(insn, on_repeat, host);
    if (control == 3 || control == 4)
        watch(insn, on_flush, control == 4 ? host : NULL);
    count(insn, &executed);
    qemu_plugin_register_vcpu_mem_cb(insn, is_mark ? on_mark : on_access, QEMU_PLUGIN_CB_NO_REGS,
                                     QEMU_PLUGIN_MEM_RW, tagged(host, code[size - 1]));
}

static void on_translation(qemu_plugin_id_t id, struct qemu_plugin_tb *block)
{
    uintptr_t fetched = 0;

    (void)id;
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
        struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(block, i);
        uint8_t *host = qemu_plugin_insn_haddr(insn);
        size_t size = qemu_plugin_insn_size(insn);
        enum mode mode = (int64_t)qemu_plugin_insn_vaddr(insn) < 0 ? KERNEL : USER;

        if (!host || !size)
            continue;
        /*
         * Fetch the lines of the first and last bytes, unless the last is on the next page, whose
         * frame is not known.
         */
        for (int end = 0; end < 2; end++) {
            const uint8_t *byte = end ? host + size - 1 : host;
            uintptr_t line = (uintptr_t)byte / line_size;

            if (line != fetched && ((uintptr_t)byte ^ (uintptr_t)host) < PAGE_SIZE) {
                watch(insn, on_fetch, tagged(byte, mode));
                fetched = line;
            }
        }
        instrument(insn, host);
    }
}

static int refuse(const char *reason)
{
    fprintf(stderr, "cachesim: %s\n", reason);
    return -1;
}

QEMU_PLUGIN_EXPORT int qemu_plugin_install(qemu_plugin_id_t id, const qemu_info_t *info, int argc,
                                           char **argv)
{
    const struct options options = {argc, argv};

    isolated = option_number(&options, "isolated=");
    geometry = option_geometry(&options, info->system.smp_vcpus);
    line_size = 1UL << geometry.line_bits;
    if (!(model = model_create(&geometry)))
        return refuse("geometry= is not valid, or there is no memory for it");

    size_t region_size = (size_t)geometry.cores * NR_MODES * sizeof(struct tally);

    regions = mmap(NULL, FLEXMARK_REGIONS * region_size, PROT_READ | PROT_WRITE, MAP_SHARED,
                   (int)option_number(&options, "fd="), 0);
    region = unmeasured = calloc(1, region_size);
    if (regions == MAP_FAILED || !unmeasured)
        return refuse("cannot map the file that fd= names");
    actor.tally = unmeasured;

    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
