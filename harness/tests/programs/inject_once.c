// SPDX-License-Identifier: MIT
/*
 * A plugin for a QEMU that emulates a host with KVM.
 *
 * After vmrun has given a guest an interrupt, QEMU still holds its vector as a pending exception.
 * If the core is then asked to stop, the guest takes the interrupt again, even with interrupts off,
 * and may hang or reset. Serving any request makes QEMU forget the vector, so this makes a harmless
 * one at each vmrun.
 */
#include <string.h>

#include "../../simulators/api.h"
#include "../../simulators/cyclesim/qemu.h"

enum {
    POLL_APIC = 0x10
};

QEMU_PLUGIN_EXPORT int qemu_plugin_version = QEMU_PLUGIN_VERSION;

void cpu_interrupt(struct cpu *cpu, int requests);

static void on_vmrun(unsigned core, void *unused)
{
    (void)unused;
    take_big_lock();
    cpu_interrupt(qemu_get_cpu((int)core), POLL_APIC);
    drop_big_lock();
}

static void on_translation(qemu_plugin_id_t id, struct qemu_plugin_tb *block)
{
    static const uint8_t vmrun[] = {0x0f, 0x01, 0xd8};

    (void)id;
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
        struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(block, i);
        const void *code = qemu_plugin_insn_haddr(insn);

        if (code && qemu_plugin_insn_size(insn) == sizeof(vmrun) &&
            memcmp(code, vmrun, sizeof(vmrun)) == 0)
            watch(insn, on_vmrun, NULL);
    }
}

QEMU_PLUGIN_EXPORT int qemu_plugin_install(qemu_plugin_id_t id, const qemu_info_t *info, int argc,
                                           char **argv)
{
    (void)info;
    (void)argc;
    (void)argv;
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
