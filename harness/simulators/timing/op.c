// SPDX-License-Identifier: MIT
/* The counts of micro-operations are those of gem5's microcode, which fuses nothing. */
#include "op.h"

#include <Zydis/Zydis.h>
#include <stdbool.h>

struct rule {
    uint8_t kind, micro_ops, cycles;
};

#define RULE(name) [ZYDIS_MNEMONIC_##name]

/* For the form with registers. Any other instruction is one micro-operation of one cycle. */
/* clang-format off */
static const struct rule rules[ZYDIS_MNEMONIC_MAX_VALUE + 1] = {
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
/* clang-format on */

static struct rule rule_of(const ZydisDecodedInstruction *in)
{
    bool direct = in->raw.imm[0].is_relative;

    if (rules[in->mnemonic].micro_ops)
        return rules[in->mnemonic];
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

static void add_memory(struct op *op, const ZydisDecodedOperand *operand, bool only_moves)
{
    bool computed = operand->mem.type == ZYDIS_MEMOP_TYPE_AGEN;
    uint8_t *slots = computed ? op->sources : op->pointers;

    add(slots, sizeof(op->pointers), NO_SOURCE, slot_of(operand->mem.base));
    add(slots, sizeof(op->pointers), NO_SOURCE, slot_of(operand->mem.index));
    op->micro_ops += operand->mem.base == ZYDIS_REGISTER_RIP;
    if (computed || only_moves || operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN)
        return;
    op->micro_ops += !!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ) +
                     !!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE);
}

static bool loads_an_immediate(const ZydisDecodedInstruction *in, const ZydisDecodedOperand *first)
{
    return in->raw.imm[0].size && !in->raw.imm[0].is_relative &&
           in->meta.category != ZYDIS_CATEGORY_SHIFT &&
           in->meta.category != ZYDIS_CATEGORY_ROTATE &&
           !(in->mnemonic == ZYDIS_MNEMONIC_MOV && first->type == ZYDIS_OPERAND_TYPE_REGISTER);
}

void op_decode(struct op *op, const void *code, size_t length)
{
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecodedInstruction in;
    ZydisDecoder decoder;

    *op = (struct op){.length = length,
                      .micro_ops = 1,
                      .cycles = 1,
                      .results = {NO_RESULT, NO_RESULT, NO_RESULT}};
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, code, length, &in, operands)) ||
        in.mnemonic == ZYDIS_MNEMONIC_NOP)
        return;

    struct rule rule = rule_of(&in);
    bool only_moves = in.meta.category == ZYDIS_CATEGORY_DATAXFER &&
                      in.mnemonic != ZYDIS_MNEMONIC_MOVZX && in.mnemonic != ZYDIS_MNEMONIC_MOVSX &&
                      in.mnemonic != ZYDIS_MNEMONIC_MOVSXD;
    bool has_memory = false, wide = false;

    op->kind = rule.kind;
    op->micro_ops = rule.micro_ops + loads_an_immediate(&in, operands);
    op->cycles = rule.cycles;
    if (in.meta.category == ZYDIS_CATEGORY_STRINGOP &&
        in.attributes & (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE))
        op->kind = REPEATED;
    for (const ZydisDecodedOperand *each = operands; each < operands + in.operand_count; each++) {
        if (each->type == ZYDIS_OPERAND_TYPE_REGISTER)
            add_register(op, each);
        if (each->type == ZYDIS_OPERAND_TYPE_MEMORY) {
            add_memory(op, each, only_moves);
            has_memory = true;
        }
        wide |= each->size == 128 && in.mnemonic != ZYDIS_MNEMONIC_CMPXCHG16B;
    }

    /* A vector is two halves. */
    op->micro_ops <<= wide;
    /* Such a load's latency is the cache's alone. */
    if (only_moves && has_memory && op->kind == PLAIN)
        op->cycles = 0;
    if (in.attributes & ZYDIS_ATTRIB_HAS_LOCK ||
        (in.mnemonic == ZYDIS_MNEMONIC_XCHG && has_memory)) {
        op->kind = ATOMIC;
        op->micro_ops += 2;
    }
}
