// SPDX-License-Identifier: MIT
/*
 * Finding the `syscall` instructions, and room for a jump at each.
 *
 * Their two bytes also occur inside other instructions, so code has to be decoded from a known
 * start. Decoding all of libc would slow every exec, so only functions near those bytes are.
 */
#include <stdio.h>

#include "loader.h"

enum {
    SHORT_JUMP_REACH = 160,
    /* In .eh_frame_hdr: the encodings that every linker uses, and where its table is. */
    INDEX_HEADER = 0x3b031b01,
    INDEX_COUNT = 8,
    INDEX_TABLE = 12,
};

static const uint8_t syscall_bytes[] = {0x0f, 0x05};
/* mov $SYS_rt_sigreturn, %rax. Unwinders know signal frames by these bytes, so they stay. */
static const uint8_t sigreturn_bytes[] = {0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0};

static int32_t read32(const uint8_t *at)
{
    int32_t value;

    memcpy(&value, at, sizeof(value));
    return value;
}

static bool contains(const struct code *code, const uint8_t *at)
{
    return at >= code->start && at < code->end;
}

static void mark(const struct code *code, uint8_t *bits, const uint8_t *at)
{
    if (contains(code, at))
        bits[(at - code->start) / 8] |= 1 << (at - code->start) % 8;
}

static bool marked(const struct code *code, const uint8_t *bits, const uint8_t *at)
{
    return contains(code, at) && bits[(at - code->start) / 8] >> (at - code->start) % 8 & 1;
}

void cannot_rewrite(const struct code *code, const uint8_t *at, const char *cause)
{
    char problem[PATH_MAX + 64];

    snprintf(problem, sizeof(problem), "cannot rewrite %s, at byte %#tx of its code", code->name,
             at - code->start);
    stand_down(problem, cause);
}

bool decode(const struct code *code, const uint8_t *at, ZydisDecodedInstruction *instruction)
{
    ZydisDecoder decoder;

    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return ZYAN_SUCCESS(
        ZydisDecoderDecodeInstruction(&decoder, NULL, at, code->end - at, instruction));
}

static uint8_t *next_candidate(const struct code *code, uint8_t *from)
{
    for (uint8_t *at = from; (at = memchr(at, syscall_bytes[1], code->end - at)); at++)
        if (at > from && at[-1] == syscall_bytes[0] &&
            memcmp(at - 1 - sizeof(sigreturn_bytes), sigreturn_bytes, sizeof(sigreturn_bytes)) != 0)
            return at - 1;
    return NULL;
}

/*
 * Marks the target of all that looks like a 32-bit jump, since the cold part of a function jumps
 * back from far away. A false match only rules out a window.
 */
static void mark_far_targets(const struct code *code)
{
    const uint8_t *last = code->end - 6;

    for (const uint8_t *at = code->start; (at = memchr(at, 0xe9, last - at)); at++)
        mark(code, code->targets, at + 5 + read32(at + 1));
    for (const uint8_t *at = code->start; (at = memchr(at, 0x0f, last - at)); at++)
        if ((at[1] & 0xf0) == 0x80)
            mark(code, code->targets, at + 6 + read32(at + 2));
}

/* Any data whose address a function takes might be the jump table of a switch. */
static void mark_jump_table(const struct code *code, const uint8_t *table, const uint8_t *function,
                            const uint8_t *end)
{
    if ((uintptr_t)table % sizeof(int32_t) || table < code->end || table >= code->unwind_index)
        return;
    for (const uint8_t *entry = table; entry < code->unwind_index; entry += sizeof(int32_t)) {
        const uint8_t *target = table + read32(entry);

        if (!contains(code, target))
            break;
        if (target >= function && target < end)
            mark(code, code->targets, target);
    }
}

/*
 * Decodes up to the start of the next function, since some calls, such as clone, lie in the gaps
 * between the unwind entries.
 */
static void decode_function(const struct code *code, const uint8_t *function, const uint8_t *end)
{
    ZydisDecodedInstruction instruction;

    mark(code, code->targets, function);
    for (const uint8_t *at = function; at < end; at += instruction.length) {
        if (!decode(code, at, &instruction)) {
            const uint8_t *hidden = next_candidate(code, (uint8_t *)at);

            if (hidden && hidden < end)
                cannot_rewrite(code, at, "it is no instruction, and may hide a system call");
            return;
        }
        const uint8_t *next = at + instruction.length;

        mark(code, code->instructions, at);
        if (instruction.raw.imm[0].is_relative)
            mark(code, code->targets, next + instruction.raw.imm[0].value.s);
        else if (instruction.mnemonic == ZYDIS_MNEMONIC_LEA && addresses_by_rip(&instruction))
            mark_jump_table(code, next + instruction.raw.disp.value, function, end);
    }
}

static void decode_around_candidates(const struct code *code)
{
    const uint8_t *index = code->unwind_index;
    uint8_t *candidate = next_candidate(code, code->start), *function = code->start;

    if (!index || read32(index) != INDEX_HEADER)
        cannot_rewrite(code, code->start, "it has no table of its functions");

    for (int32_t i = 0, count = read32(index + INDEX_COUNT); i <= count && candidate; i++) {
        uint8_t *end =
            i < count ? (uint8_t *)index + read32(index + INDEX_TABLE + 8L * i) : code->end;

        if (end <= function || end > code->end)
            continue;
        while (candidate && candidate + SHORT_JUMP_REACH < function)
            candidate = next_candidate(code, candidate + 1);
        /* The unwind entry of the signal restorer starts a byte early. */
        if (!memcmp(function + 1, sigreturn_bytes, sizeof(sigreturn_bytes)))
            function++;
        if (candidate && candidate < end + SHORT_JUMP_REACH)
            decode_function(code, function, end);
        function = end;
    }
}

/*
 * Whether an instruction can move to a stub, which needs control to fall through it. That also
 * keeps windows clear of landing pads and return addresses, which only ever follow an instruction
 * that transfers control.
 */
static bool movable(const struct code *code, const uint8_t *at, uint8_t *length)
{
    ZydisDecodedInstruction instruction;

    if (!marked(code, code->instructions, at) || !decode(code, at, &instruction))
        return false;
    *length = instruction.length;

    switch (instruction.meta.category) {
    case ZYDIS_CATEGORY_CALL:
    case ZYDIS_CATEGORY_CET:
    case ZYDIS_CATEGORY_COND_BR:
    case ZYDIS_CATEGORY_INTERRUPT:
    case ZYDIS_CATEGORY_RET:
    case ZYDIS_CATEGORY_SYSCALL:
    case ZYDIS_CATEGORY_SYSTEM:
    case ZYDIS_CATEGORY_UNCOND_BR:
        return false;
    default:
        return instruction.mnemonic != ZYDIS_MNEMONIC_UD2;
    }
}

/* Nothing may jump into a window. The `syscall` stays in place if possible, for debuggers. */
static struct window window_for(const struct code *code, uint8_t *syscall, const uint8_t *floor)
{
    struct window window = {syscall, syscall, syscall};
    uint8_t length;

    while (syscall - window.start < JUMP_SIZE && !marked(code, code->targets, window.start)) {
        uint8_t *previous = window.start - 1;

        while (previous >= floor && !marked(code, code->instructions, previous))
            previous--;
        if (previous < floor || !movable(code, previous, &length))
            break;
        window.start = previous;
    }
    if (syscall - window.start >= JUMP_SIZE)
        return window;

    for (window.end += SYSCALL_SIZE; window.end - window.start < JUMP_SIZE; window.end += length)
        if (marked(code, code->targets, window.end) || !movable(code, window.end, &length))
            cannot_rewrite(code, syscall, "this system call has no room for a jump");
    return window;
}

void find_windows(struct code *code, struct window *windows, size_t *count)
{
    size_t size = (code->end - code->start) / 8 + 1;
    const uint8_t *floor = code->start;

    if (!(code->instructions = flexsc__allocate(2 * size)))
        cannot_rewrite(code, code->start, "out of memory");
    code->targets = code->instructions + size;
    mark_far_targets(code);
    decode_around_candidates(code);

    for (uint8_t *at = code->start; (at = next_candidate(code, at)); at++) {
        if (!marked(code, code->instructions, at))
            continue;
        if (*count == MAX_STUBS)
            cannot_rewrite(code, at, "it has too many system calls");
        windows[*count] = window_for(code, at, floor);
        floor = windows[(*count)++].end;
    }
    munmap(code->instructions, 2 * size);
}
