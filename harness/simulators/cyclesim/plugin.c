// SPDX-License-Identifier: MIT
/*
 * The QEMU plugin that feeds a guest's instructions to the timing model. Its arguments:
 *
 *     fd=N                    the control block
 *     peer=N throttle_ns=N    the link's socket if there is one, and the NIC's throttle
 *     mhz=N KEY=VALUE...      the clock, and the keys of a machine file
 *     geometry=, isolated=    as for cachesim
 *     profile=0|1
 *     watch=A:A:A:A           the kernel's functions, in the order of enum watched
 *
 * QEMU must run with -icount, under which one thread runs every core.
 */
#include <err.h>
#include <obstack.h>
#include <stdio.h>
#include <sys/mman.h>

#include "../api.h"
#include "../layout.h"
#include "../options.h"
#include "accounting.h"
#include "link.h"
#include "nic.h"
#include "prefetches.h"
#include "qemu.h"
#include "turns.h"

#define obstack_chunk_alloc malloc
#define obstack_chunk_free free

enum watched {
    TCP_SEND,
    UDP_SEND,
    PAGE_FAULT,
    SET_TLS,
    NR_WATCHED
};

enum {
    KNOWN_PAGES = 256,
    HLT = 0xf4,
};

/* A cached translation, since asking QEMU for a frame takes longer than modelling the access. */
struct known_page {
    uint64_t page, frame;
};

QEMU_PLUGIN_EXPORT int qemu_plugin_version = QEMU_PLUGIN_VERSION;

struct machine machine;

static uint64_t watched[NR_WATCHED];
static bool isolated, has_pcid, profiled;
static struct obstack ops;
static struct known_page known_pages[MAX_CORES][KNOWN_PAGES];

static inline void take_turn(unsigned number)
{
    turns_core = number;
    if (machine.cores[number]->retired >= turns_limits[number])
        turns_check(number);
}

static void on_unmodelled_block(unsigned number, void *instructions)
{
    struct core *core = machine.cores[number];
    double pace = (double)machine.control->pace_fs * machine.slots_per_ns * 1e-6;
    uint64_t slots = (uint64_t)(pace * (double)(uintptr_t)instructions);

    take_turn(number);
    core_skip_to(core, core->retired + slots);
    machine.control->unmodelled += slots;
}

/* A TLB key includes the frame, so with PCIDs no process can hit on another's entries. */
static void change_mappings(unsigned number, enum kind kind)
{
    memset(known_pages[number], 0, sizeof(known_pages[number]));
    if (kind == SETS_CR4 || (kind == SETS_CR3 && !has_pcid))
        model_flush_tlbs(machine.caches, number, kind == SETS_CR4 || isolated);
}

static void on_instruction(unsigned number, void *data)
{
    struct core *core = machine.cores[number];
    const struct op *op = data;

    if (prefetches_waiting && op->starts_block)
        prefetches_make();
    core_end(core, op->address);
    if (op->mode != core->op.mode || op->site != core->op.site ||
        core->retired >= accounting_next_point)
        accounting_turn_to(number, op);
    take_turn(number);
    core_begin(core, op);
    if (op->kind >= SETS_CR3 && op->kind <= INVALIDATES_PAGE)
        change_mappings(number, op->kind);
}

static void access_device(unsigned number, uint64_t address, bool store)
{
    struct core *core = machine.cores[number];

    core_access_device(core, address >= FIXMAP ? APIC : DEVICE, store);
    if (store && is_apic_register(address, APIC_END_OF_INTERRUPT))
        core->counts.tally.interrupts++;
    if (store && is_apic_register(address, APIC_SEND_INTERRUPT))
        turns_note_ipi(number);
}

static void on_access(unsigned number, qemu_plugin_meminfo_t info, uint64_t address, void *unused)
{
    struct known_page *known = &known_pages[number][address / PAGE_SIZE % KNOWN_PAGES];
    bool store = qemu_plugin_mem_is_store(info);

    (void)unused;
    if (prefetches_waiting)
        prefetches_make();
    if (known->page != address / PAGE_SIZE) {
        const struct qemu_plugin_hwaddr *target = qemu_plugin_get_hwaddr(info, address);

        if (!target || qemu_plugin_hwaddr_is_io(target)) {
            access_device(number, address, store);
            return;
        }
        *known = (struct known_page){address / PAGE_SIZE,
                                     qemu_plugin_hwaddr_phys_addr(target) & -PAGE_SIZE};
    }
    core_access(machine.cores[number], address, known->frame + address % PAGE_SIZE,
                1U << qemu_plugin_mem_size_shift(info), store);
}

static void on_halt(unsigned number, void *unused)
{
    (void)unused;
    turns_halt(number);
}

static void on_set_tls(unsigned number, void *unused)
{
    (void)unused;
    machine.cores[number]->counts.tls_traps++;
}

static void on_mark(unsigned number, void *mark)
{
    accounting_mark((uintptr_t)mark, machine.cores[number]->retired);
}

/*
 * QEMU has dropped its translated blocks. The known pages go too, since the model may have been off
 * while mappings changed.
 */
static void on_flush(qemu_plugin_id_t id)
{
    (void)id;
    prefetches_waiting = 0;
    obstack_free(&ops, NULL);
    obstack_init(&ops);
    memset(known_pages, 0, sizeof(known_pages));
    /* QEMU leaves a core pointing at the callbacks of its last block, which it now frees. */
    for (unsigned core = 0; core < machine.nr_cores; core++)
        qemu_plugin_disable_mem_helpers(qemu_get_cpu((int)core));
}

static void model(struct qemu_plugin_insn *insn, struct op *op, uint32_t site)
{
    op_decode(op, &machine.cores[0]->processor, qemu_plugin_insn_data(insn),
              qemu_plugin_insn_size(insn));
    /* The frame of a block's second page is not known. */
    if (qemu_plugin_insn_haddr(insn))
        op->address = qemu_ram_addr_from_host(qemu_plugin_insn_haddr(insn));
    op->mode = (int64_t)qemu_plugin_insn_vaddr(insn) < 0 ? KERNEL : USER;
    op->site = site;
    watch(insn, on_instruction, op);
    qemu_plugin_register_vcpu_mem_cb(insn, on_access, QEMU_PLUGIN_CB_NO_REGS, QEMU_PLUGIN_MEM_RW,
                                     NULL);
}

static void model_block(struct qemu_plugin_tb *block)
{
    size_t count = qemu_plugin_tb_n_insns(block);
    uint32_t site = profiled ? accounting_add_site(qemu_plugin_tb_vaddr(block)) : 0;
    struct op *first = obstack_alloc(&ops, count * sizeof(*first));

    for (size_t i = 0; i < count; i++)
        model(qemu_plugin_tb_get_insn(block, i), first + i, site);
    first->starts_block = true;
    for (size_t i = 0; i < count; i++)
        if (first[i].prefetches && machine.cores[0]->processor.prefetchers.instructions)
            prefetches_watch(qemu_plugin_tb_get_insn(block, i), first + i + 1, first + count,
                             obstack_alloc(&ops, sizeof(struct hint)));
}

/* Registers the callbacks and counters that are needed whether or not the model runs. */
static void notice(struct qemu_plugin_insn *insn)
{
    static const uint8_t mark[] = {FLEXMARK_BYTES};
    const uint8_t *code = qemu_plugin_insn_data(insn);
    uint64_t address = qemu_plugin_insn_vaddr(insn);
    size_t size = qemu_plugin_insn_size(insn);

    if (size == 1 && *code == HLT)
        watch(insn, on_halt, NULL);
    else if (size == sizeof(mark) + 1 && memcmp(code, mark, sizeof(mark)) == 0)
        watch(insn, on_mark, (void *)(uintptr_t)code[size - 1]);
    else if (address == watched[TCP_SEND] || address == watched[UDP_SEND])
        count(insn, &machine.control->writes);
    else if (address == watched[PAGE_FAULT])
        count(insn, &machine.control->faults);
    else if (address == watched[SET_TLS])
        watch(insn, on_set_tls, NULL);
}

static void on_translation(qemu_plugin_id_t id, struct qemu_plugin_tb *block)
{
    static bool started;
    size_t instructions = qemu_plugin_tb_n_insns(block);

    (void)id;
    if (!started && !(started = turns_start()))
        errx(1, "cyclesim: cannot replace the clock of this QEMU");
    if (machine.modelled)
        model_block(block);
    else
        qemu_plugin_register_vcpu_tb_exec_cb(block, on_unmodelled_block, QEMU_PLUGIN_CB_NO_REGS,
                                             (void *)instructions);
    for (size_t i = 0; i < instructions; i++)
        notice(qemu_plugin_tb_get_insn(block, i));
}

static int refuse(const char *reason)
{
    fprintf(stderr, "cyclesim: %s\n", reason);
    return -1;
}

QEMU_PLUGIN_EXPORT int qemu_plugin_install(qemu_plugin_id_t id, const qemu_info_t *info, int argc,
                                           char **argv)
{
    const struct options options = {argc, argv};
    const char *addresses = option_text(&options, "watch=");
    struct geometry geometry = option_geometry(&options, info->system.smp_vcpus);
    const struct processor *processor = processor_read(&options);
    int peer = (int)option_number(&options, "peer=");

    for (enum watched which = 0; which < NR_WATCHED; which++)
        watched[which] = take_number(&addresses);
    isolated = option_number(&options, "isolated=");
    profiled = option_number(&options, "profile=");
    has_pcid = option_number(&options, "pcid=");

    machine.nr_cores = geometry.cores;
    machine.slots_per_ns = CYCLE * (double)option_number(&options, "mhz=") / 1000;
    machine.control = mmap(NULL, sizeof(struct control_block), PROT_READ | PROT_WRITE, MAP_SHARED,
                           (int)option_number(&options, "fd="), 0);
    if (machine.control == MAP_FAILED)
        return refuse("cannot map the file that fd= names");
    if (geometry.cores > MAX_CORES || !(machine.caches = model_create(&geometry)))
        return refuse("too many cores, or geometry= is not valid, or there is no memory for it");
    for (unsigned core = 0; core < geometry.cores; core++)
        if (!(machine.cores[core] = core_create(machine.caches, core, processor)))
            return refuse("out of memory");
    if (peer) {
        link_open(peer);
        nic_open(strcmp(option_text(&options, "nic="), "virtio") == 0,
                 option_number(&options, "throttle_ns="));
    }

    obstack_init(&ops);
    qemu_plugin_register_flush_cb(id, on_flush);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
