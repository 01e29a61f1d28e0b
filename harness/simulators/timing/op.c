// SPDX-License-Identifier: MIT
/*
 * Micro-operations are counted in one of two ways. gem5's microcode fuses nothing, and has about
 * two for an instruction. A real core renames about one, since it fuses a load or a store with its
 * operation.
 */
#include "op.h"

#include <Zydis/Zydis.h>

struct rule {
    uint8_t kind, micro_ops, cycles;
};

#define RULE(name) [ZYDIS_MNEMONIC_##name]

/* gem5's costs, with register operands. Most other instructions take one micro-op and one cycle. */
/* clang-format off */
static const struct rule gem5s_rules[ZYDIS_MNEMONIC_MAX_VALUE + 1] = {
    RULE(PUSH) = {PLAIN, 2, 1},         RULE(POP) = {PLAIN, 3, 1},
    RULE(LEAVE) = {PLAIN, 4, 1},        RULE(XCHG) = {PLAIN, 3, 3},
    RULE(MUL) = {PLAIN, 3, 4},          RULE(IMUL) = {PLAIN, 3, 4},
    RULE(DIV) = {PLAIN, 30, 25},        RULE(IDIV) = {PLAIN, 50, 40},
    RULE(BSF) = {PLAIN, 34, 24},        RULE(BSR) = {PLAIN, 32, 24},
    RULE(TZCNT) = {PLAIN, 34, 24},      RULE(LZCNT) = {PLAIN, 32, 24},
    RULE(BT) = {PLAIN, 2, 1},           RULE(BTS) = {PLAIN, 4, 2},
    RULE(BTR) = {PLAIN, 4, 2},          RULE(BSWAP) = {PLAIN, 3, 3},
    RULE(CMPXCHG) = {PLAIN, 3, 2},      RULE(CMPXCHG16B) = {PLAIN, 10, 4},
    RULE(XADD) = {PLAIN, 3, 2},         RULE(PUSHFQ) = {PLAIN, 3, 1},
    RULE(MOVSB) = {PLAIN, 6, 1},        RULE(MOVSW) = {PLAIN, 6, 1},
    RULE(MOVSQ) = {PLAIN, 6, 1},        RULE(STOSB) = {PLAIN, 4, 1},
    RULE(STOSD) = {PLAIN, 4, 1},        RULE(STOSQ) = {PLAIN, 4, 1},
    RULE(FXSAVE64) = {PLAIN, 90, 1},    RULE(FXRSTOR64) = {PRIVILEGED, 90, 1},
    RULE(MFENCE) = {FENCE, 1, 1},       RULE(SFENCE) = {FENCE, 1, 1},
    RULE(LFENCE) = {DRAINS, 1, 1},      RULE(RDTSC) = {DRAINS, 4, 2},
    RULE(RDTSCP) = {DRAINS, 6, 2},      RULE(CLI) = {DRAINS, 4, 3},
    RULE(STI) = {DRAINS, 4, 3},         RULE(POPFQ) = {DRAINS, 3, 1},
    RULE(LDMXCSR) = {DRAINS, 2, 1},     RULE(FLDCW) = {DRAINS, 2, 1},
    RULE(CPUID) = {PRIVILEGED, 1, 1},   RULE(WRMSR) = {PRIVILEGED, 6, 1},
    RULE(RDMSR) = {PRIVILEGED, 6, 1},   RULE(LLDT) = {PRIVILEGED, 10, 1},
    RULE(INVLPG) = {INVALIDATES_PAGE, 2, 1},
    RULE(IN) = {PORT, 4, 1},            RULE(OUT) = {PORT, 4, 1},
    RULE(SYSCALL) = {SYSCALL, 28, 1},   RULE(SYSRET) = {SYSRET, 20, 1},
    RULE(SWAPGS) = {SWAPGS, 4, 1},      RULE(IRETQ) = {IRET, 100, 1},
    RULE(HLT) = {HALT, 1, 1},
};

/*
 * A real core's costs, rounded from the tables at uops.info and agner.org. An instruction that only
 * takes time in the microcode sequencer has as many micro-operations as fill that time.
 */
static const struct rule fused_rules[ZYDIS_MNEMONIC_MAX_VALUE + 1] = {
    RULE(LEAVE) = {PLAIN, 2, 1},        RULE(XCHG) = {PLAIN, 3, 2},
    RULE(MUL) = {PLAIN, 2, 3},          RULE(IMUL) = {PLAIN, 1, 3},
    RULE(DIV) = {PLAIN, 10, 25},        RULE(IDIV) = {PLAIN, 10, 25},
    RULE(BSF) = {PLAIN, 1, 3},          RULE(BSR) = {PLAIN, 1, 3},
    RULE(TZCNT) = {PLAIN, 1, 3},        RULE(LZCNT) = {PLAIN, 1, 3},
    RULE(CMPXCHG) = {PLAIN, 5, 2},      RULE(CMPXCHG16B) = {PLAIN, 20, 4},
    RULE(XADD) = {PLAIN, 3, 2},         RULE(PUSHFQ) = {PLAIN, 4, 1},
    RULE(POPFQ) = {PLAIN, 60, 1},       RULE(RDTSC) = {PLAIN, 100, 1},
    RULE(CLI) = {PLAIN, 16, 1},         RULE(STI) = {PLAIN, 16, 1},
    RULE(STAC) = {PLAIN, 8, 1},         RULE(CLAC) = {PLAIN, 8, 1},
    RULE(LDMXCSR) = {PLAIN, 6, 1},      RULE(FLDCW) = {PLAIN, 6, 1},
    RULE(FXSAVE64) = {PLAIN, 120, 1},   RULE(XSAVE64) = {PLAIN, 120, 1},
    RULE(XSAVEOPT64) = {PLAIN, 120, 1}, RULE(XRSTOR64) = {PRIVILEGED, 120, 1},
    RULE(RDTSCP) = {DRAINS, 100, 2},    RULE(WRFSBASE) = {DRAINS, 8, 1},
    RULE(WRGSBASE) = {DRAINS, 8, 1},    RULE(PAUSE) = {PLAIN, 40, 1},
};
/* clang-format on */

static struct rule gem5s_rule(const ZydisDecodedInstruction *in)
{
    bool direct = in->raw.imm[0].is_relative;

    if (gem5s_rules[in->mnemonic].micro_ops)
        return gem5s_rules[in->mnemonic];
    switch (in->meta.category) {
    case ZYDIS_CATEGORY_COND_BR:
        return (struct rule){CONDITIONAL, 3, 1};
    case ZYDIS_CATEGORY_UNCOND_BR:
        return direct ? (struct rule){JUMP, 3, 2} : (struct rule){INDIRECT_JUMP, 1, 1};
    case ZYDIS_CATEGORY_CALL:
        return direct ? (struct rule){CALL, 5, 2} : (struct rule){INDIRECT_CALL, 4, 1};
    case ZYDIS_CATEGORY_RET:
        return (struct rule){RETURN, 3, 1};
    case ZYDIS_CATEGORY_CMOV:
    case ZYDIS_CATEGORY_SETCC:
        return (struct rule){PLAIN, 2, 2};
    default:
        return (struct rule){PLAIN, 1, 1};
    }
}

static struct rule fused_rule(const ZydisDecodedInstruction *in)
{
    struct rule rule = gem5s_rule(in);

    if (fused_rules[in->mnemonic].micro_ops)
        return fused_rules[in->mnemonic];
    if (rule.kind > REPEATED)
        return rule;
    return (struct rule){rule.kind, rule.kind == CALL || rule.kind == INDIRECT_CALL ? 2 : 1, 1};
}

/* Returns NO_SOURCE for a register that the model does not follow. */
static uint8_t slot_of(ZydisRegister name)
{
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);

    if (name == ZYDIS_REGISTER_RFLAGS)
        return FLAGS;
    if (whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15)
        return FIRST_GENERAL + whole - ZYDIS_REGISTER_RAX;
    if (whole >= ZYDIS_REGISTER_ZMM0 && whole <= ZYDIS_REGISTER_ZMM15)
        return FIRST_VECTOR + whole - ZYDIS_REGISTER_ZMM0;
    return NO_SOURCE;
}

static void add(uint8_t *slots, size_t count, uint8_t unused, uint8_t slot)
{
    for (size_t i = 0; i < count && slot != NO_SOURCE; i++) {
        if (slots[i] == unused) {
            slots[i] = slot;
            return;
        }
    }
}

static void add_register(struct op *op, const ZydisDecodedOperand *operand)
{
    ZydisRegister name = operand->reg.value;
    bool partial = operand->size < 32, written = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;

    /* Stepping the stack or a string never waits for the data. */
    if (op->kind == REPEATED ||
        (name == ZYDIS_REGISTER_RSP && operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN))
        return;
    if (partial || operand->actions != ZYDIS_OPERAND_ACTION_WRITE)
        add(op->sources, sizeof(op->sources), NO_SOURCE, slot_of(name));
    if (written)
        add(op->results, sizeof(op->results), NO_RESULT, slot_of(name));

    if (written && name == ZYDIS_REGISTER_CR3)
        op->kind = SETS_CR3;
    else if (written && name == ZYDIS_REGISTER_CR4)
        op->kind = SETS_CR4;
    else if (written && op->kind == PLAIN && ZydisRegisterGetClass(name) == ZYDIS_REGCLASS_SEGMENT)
        op->kind = PRIVILEGED;
}

static void add_memory(struct op *op, const ZydisDecodedOperand *operand)
{
    bool computed = operand->mem.type == ZYDIS_MEMOP_TYPE_AGEN;
    uint8_t *slots = computed ? op->sources : op->pointers;

    add(slots, sizeof(op->pointers), NO_SOURCE, slot_of(operand->mem.base));
    add(slots, sizeof(op->pointers), NO_SOURCE, slot_of(operand->mem.index));
    op->accesses |= !computed && !op->prefetches;
}

/* The micro-operations that an operand in memory adds. */
static unsigned for_memory(const ZydisDecodedOperand *operand, bool only_moves, bool fuses)
{
    bool reads = operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ;
    bool writes = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
    unsigned for_address = !fuses && operand->mem.base == ZYDIS_REGISTER_RIP;

    if (operand->mem.type == ZYDIS_MEMOP_TYPE_AGEN || only_moves ||
        operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN)
        return for_address;
    return for_address + (fuses ? reads && writes : reads + writes);
}

static bool loads_an_immediate(const ZydisDecodedInstruction *in, const ZydisDecodedOperand *first)
{
    return in->raw.imm[0].size && !in->raw.imm[0].is_relative &&
           in->meta.category != ZYDIS_CATEGORY_SHIFT &&
           in->meta.category != ZYDIS_CATEGORY_ROTATE &&
           !(in->mnemonic == ZYDIS_MNEMONIC_MOV && first->type == ZYDIS_OPERAND_TYPE_REGISTER);
}

static bool decode(const void *code, size_t length, ZydisDecodedInstruction *in,
                   ZydisDecodedOperand *operands)
{
    ZydisDecoder decoder;

    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code, length, in, operands));
}

/* Adds what only a real core does: it fuses comparisons, and knows that x ^ x has no inputs. */
static void add_idioms(struct op *op, const ZydisDecodedInstruction *in,
                       const ZydisDecodedOperand *operands)
{
    op->fuses = in->mnemonic == ZYDIS_MNEMONIC_CMP || in->mnemonic == ZYDIS_MNEMONIC_TEST;
    if ((in->mnemonic == ZYDIS_MNEMONIC_XOR || in->mnemonic == ZYDIS_MNEMONIC_PXOR) &&
        operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER && operands[1].type == operands[0].type &&
        operands[0].reg.value == operands[1].reg.value)
        memset(op->sources, NO_SOURCE, sizeof(op->sources));
}

void op_decode(struct op *op, const struct processor *processor, const void *code, size_t length)
{
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecodedInstruction in;
    bool fuses = processor->core.fuses;

    *op = (struct op){.length = length,
                      .micro_ops = 1,
                      .cycles = 1,
                      .results = {NO_RESULT, NO_RESULT, NO_RESULT}};
    if (!decode(code, length, &in, operands) || in.mnemonic == ZYDIS_MNEMONIC_NOP)
        return;

    struct rule rule = fuses ? fused_rule(&in) : gem5s_rule(&in);
    bool extends = in.mnemonic == ZYDIS_MNEMONIC_MOVZX || in.mnemonic == ZYDIS_MNEMONIC_MOVSX ||
                   in.mnemonic == ZYDIS_MNEMONIC_MOVSXD;
    bool only_moves = in.meta.category == ZYDIS_CATEGORY_DATAXFER && (fuses || !extends);
    bool has_memory = false, wide = false;

    op->kind = rule.kind;
    op->micro_ops = rule.micro_ops + (!fuses && loads_an_immediate(&in, operands));
    op->cycles = rule.cycles;
    op->prefetches = in.meta.category == ZYDIS_CATEGORY_PREFETCH;
    if (in.meta.category == ZYDIS_CATEGORY_STRINGOP &&
        in.attributes & (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE))
        op->kind = REPEATED;
    /* Strings that are compared or scanned have another prefix, and are never fast. */
    if (op->kind == REPEATED && (in.attributes & ZYDIS_ATTRIB_HAS_REP) &&
        processor->core.string_bytes)
        op->element = in.operand_width / 8;
    for (const ZydisDecodedOperand *each = operands; each < operands + in.operand_count; each++) {
        if (each->type == ZYDIS_OPERAND_TYPE_REGISTER)
            add_register(op, each);
        if (each->type == ZYDIS_OPERAND_TYPE_MEMORY) {
            add_memory(op, each);
            op->micro_ops += for_memory(each, only_moves, fuses);
            has_memory = true;
        }
        wide |= each->size == 128 && in.mnemonic != ZYDIS_MNEMONIC_CMPXCHG16B;
    }

    /* gem5 splits a 128-bit vector operation into two halves. */
    if (fuses)
        add_idioms(op, &in, operands);
    else
        op->micro_ops <<= wide;
    /* A plain move to or from memory has only the cache's latency. */
    if (only_moves && has_memory && op->kind == PLAIN)
        op->cycles = 0;
    if (in.attributes & ZYDIS_ATTRIB_HAS_LOCK ||
        (in.mnemonic == ZYDIS_MNEMONIC_XCHG && has_memory)) {
        op->kind = ATOMIC;
        op->micro_ops += 2;
    }
}

struct hint op_hint(const void *code, size_t length, uint64_t address)
{
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT] = {0};
    const ZydisDecodedOperandMem *memory = &operands->mem;
    ZydisDecodedInstruction in;

    decode(code, length, &in, operands);
    return (struct hint){memory->disp.value +
                             (memory->base == ZYDIS_REGISTER_RIP ? address + length : 0),
                         slot_of(memory->base), slot_of(memory->index), memory->scale};
}
