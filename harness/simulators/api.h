/* SPDX-License-Identifier: MIT */
/*
 * QEMU 7.2's plugin API, and what QEMU 10 has in place of the parts that it dropped. A plugin tells
 * the two apart as it is loaded, so one build serves both. Include this from one file only.
 */
#ifndef CACHESIM_API_H
#define CACHESIM_API_H

#include <qemu-plugin.h>

#pragma weak qemu_plugin_register_vcpu_insn_exec_inline

enum {
    /* The first in which an instruction's bytes are copied out. */
    COPYING_API = 3,
    LONGEST_INSTRUCTION = 15,
};

QEMU_PLUGIN_EXPORT int qemu_plugin_version = QEMU_PLUGIN_VERSION;

__attribute__((constructor)) static void choose_api(void)
{
    if (!qemu_plugin_register_vcpu_insn_exec_inline)
        qemu_plugin_version = COPYING_API;
}

struct cpu;
#pragma GCC visibility push(default)
extern __thread struct cpu *current_cpu __attribute__((weak, tls_model("initial-exec")));
__attribute__((weak)) struct cpu *qemu_get_cpu(int index);
#pragma GCC visibility pop

/* When one thread runs every core, QEMU 10 tells a callback which of them translated the block. */
static inline unsigned running_core(unsigned told)
{
    static const struct cpu *last;
    static unsigned number;

    if (qemu_plugin_version != COPYING_API)
        return told;
    if (current_cpu != last) {
        last = current_cpu;
        for (number = 0; qemu_get_cpu((int)number) != last;)
            number++;
    }
    return number;
}

static inline void watch(struct qemu_plugin_insn *insn, qemu_plugin_vcpu_udata_cb_t callback,
                         void *data)
{
    qemu_plugin_register_vcpu_insn_exec_cb(insn, callback, QEMU_PLUGIN_CB_NO_REGS, data);
}

static inline void add_one(unsigned core, void *counter)
{
    (void)core;
    ++*(uint64_t *)counter;
}

/* QEMU 10 adds without a call only to counters of its own, one for each core. */
static inline void count(struct qemu_plugin_insn *insn, uint64_t *counter)
{
    if (qemu_plugin_version == COPYING_API)
        watch(insn, add_one, counter);
    else
        qemu_plugin_register_vcpu_insn_exec_inline(insn, QEMU_PLUGIN_INLINE_ADD_U64, counter, 1);
}

/* They last until the next call. */
static inline const uint8_t *bytes_of(const struct qemu_plugin_insn *insn)
{
    typedef size_t copier(const struct qemu_plugin_insn *, void *, size_t);
    static uint8_t bytes[LONGEST_INSTRUCTION];
    /* The name stayed when the arguments changed. */
    void (*volatile either)(void) = (void (*)(void))qemu_plugin_insn_data;

    if (qemu_plugin_version != COPYING_API)
        return qemu_plugin_insn_data(insn);
    ((copier *)either)(insn, bytes, sizeof(bytes));
    return bytes;
}

#endif
