// SPDX-License-Identifier: MIT
#include "accounting.h"

#include "qemu.h"

uint64_t accounting_next_point = UINT64_MAX;

static bool in_call[MAX_CORES];
static unsigned region = FLEXMARK_OFF;
static uint64_t region_began;

static void add(struct counts *sums, const struct counts *counts)
{
    for (size_t i = 0; i < sizeof(*counts) / sizeof(uint64_t); i++)
        ((uint64_t *)sums)[i] += ((const uint64_t *)counts)[i];
}

/* Adds a core's counts to the mode and the site of its last instruction, and clears them. */
static void settle(unsigned number)
{
    struct core *core = machine.cores[number];
    const struct counts *counts = &core->counts;

    if (region < FLEXMARK_REGIONS) {
        struct counts *by_mode = machine.control->counts[region][number];
        struct site *site = &machine.control->sites[core->op.site];

        add(&by_mode[core->op.mode], counts);
        if (in_call[number])
            add(&by_mode[IN_CALL], counts);
        site->busy += counts->busy;
        site->instructions += counts->tally.instructions;
        site->branch_misses += counts->branch_misses;
        for (enum array level = L1I; level <= L3; level++)
            site->misses[level] += counts->tally.of[level].misses;
    }
    core->counts = (struct counts){0};
}

static void add_point(unsigned mode)
{
    struct control_block *control = machine.control;
    const struct counts *user = &control->counts[region][0][USER];

    if (control->nr_points < MAX_POINTS)
        control->points[control->nr_points++] =
            (struct point){mode, user->busy, user->tally.instructions};
    accounting_next_point = machine.cores[0]->retired + control->sample_slots;
}

void accounting_turn_to(unsigned core, const struct op *next)
{
    settle(core);
    in_call[core] =
        next->mode == KERNEL && (in_call[core] || machine.cores[core]->op.kind == SYSCALL);
    if (core == 0 && accounting_next_point != UINT64_MAX)
        add_point(in_call[core] ? IN_CALL : next->mode);
}

static void forget_blocks(struct cpu *cpu, void *unused)
{
    (void)unused;
    tb_flush(cpu);
}

void accounting_mark(unsigned mark, uint64_t time)
{
    for (unsigned core = 0; core < machine.nr_cores; core++)
        settle(core);
    if (region < FLEXMARK_REGIONS)
        machine.control->elapsed[region] += time - region_began;
    region = mark;
    region_began = time;
    accounting_next_point =
        region < FLEXMARK_REGIONS && machine.control->sample_slots ? 0 : UINT64_MAX;

    if (machine.modelled != (mark != FLEXMARK_OFF)) {
        machine.modelled = !machine.modelled;
        model_clear(machine.caches);
        /* Every block must be translated again, with the other callbacks. */
        async_safe_run_on_cpu(qemu_get_cpu(0), forget_blocks, NULL);
    }
}

uint32_t accounting_add_site(uint64_t address)
{
    struct control_block *control = machine.control;

    if (control->nr_sites + 1 == MAX_SITES)
        return 0;
    control->sites[++control->nr_sites].address = address;
    return control->nr_sites;
}
