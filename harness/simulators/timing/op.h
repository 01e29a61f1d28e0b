/* SPDX-License-Identifier: MIT */
/* What the timing model needs to know of an instruction. */
#ifndef TIMING_OP_H
#define TIMING_OP_H

#include "processor.h"

enum kind {
    PLAIN,
    /* Branches */
    CONDITIONAL,
    JUMP,
    CALL,
    INDIRECT_JUMP,
    INDIRECT_CALL,
    RETURN,
    /* A string instruction with a rep prefix, which runs once for each element. */
    REPEATED,
    /* From here on, each kind holds up later instructions. All but swapgs wait for earlier ones. */
    ATOMIC,
    FENCE,
    DRAINS,
    PRIVILEGED,
    SETS_CR3,
    SETS_CR4,
    INVALIDATES_PAGE,
    PORT,
    SYSCALL,
    SYSRET,
    SWAPGS,
    IRET,
    HALT,
    NR_KINDS
};

enum {
    NO_SOURCE, /* never written */
    NO_RESULT, /* never read */
    FLAGS,
    FIRST_GENERAL,
    FIRST_VECTOR = FIRST_GENERAL + 16,
    NR_REGISTERS = FIRST_VECTOR + 16
};

struct op {
    uint64_t address; /* physical */
    uint32_t site;    /* where a profile counts it, or 0 */
    uint8_t kind, mode, length;
    uint8_t micro_ops, cycles;
    uint8_t pointers[2], sources[4], results[3];
    uint8_t element; /* an element's bytes, if this string moves several in a step */
    bool fuses;      /* it can fuse with a conditional branch that follows */
    bool accesses;   /* it reads or writes memory */
    bool prefetches;
    bool starts_block; /* it is the first of a block that QEMU translated */
};

/* How a prefetch instruction computes the address to prefetch. */
struct hint {
    uint64_t displacement;
    uint8_t base, index, scale; /* the two registers may be NO_SOURCE */
};

/* Fills in all but `address`, `site`, `mode` and `starts_block`. */
void op_decode(struct op *op, const struct processor *processor, const void *code, size_t length);
/* Decodes the operand of a prefetch instruction whose own virtual address is `address`. */
struct hint op_hint(const void *code, size_t length, uint64_t address);

#endif
