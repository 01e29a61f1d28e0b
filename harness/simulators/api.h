/* SPDX-License-Identifier: MIT */
/* What both plugins ask of QEMU 7.2's plugin API. */
#ifndef CACHESIM_API_H
#define CACHESIM_API_H

#include <qemu-plugin.h>

static inline void watch(struct qemu_plugin_insn *insn, qemu_plugin_vcpu_udata_cb_t callback,
                         void *data)
{
    qemu_plugin_register_vcpu_insn_exec_cb(insn, callback, QEMU_PLUGIN_CB_NO_REGS, data);
}

static inline void count(struct qemu_plugin_insn *insn, uint64_t *counter)
{
    qemu_plugin_register_vcpu_insn_exec_inline(insn, QEMU_PLUGIN_INLINE_ADD_U64, counter, 1);
}

#endif
