// SPDX-License-Identifier: MIT
/*
 * Replacing each window by a jump to a stub of its own:
 *
 *          (the window's instructions before the call)
 *          lea  1f(%rip), %rcx          or the original `syscall`, if that stays in place
 *          lea  site(%rip), %r11
 *          jmp  intercept
 *      1:  syscall                      these three only if it does not
 *          (the window's instructions after the call)
 *          jmp  the end of the window
 */
#include "loader.h"

enum {
    JUMP = 0xe9,
    BREAKPOINT = 0xcc,
    LEA_SIZE = 7
};

struct emitter {
    const struct code *code;
    const struct window *window;
    uint8_t *at, *end;
};

static void emit(struct emitter *out, const void *bytes, size_t size)
{
    if (size > (size_t)(out->end - out->at))
        cannot_rewrite(out->code, out->window->syscall, "its instructions are too long to move");
    memcpy(out->at, bytes, size);
    out->at += size;
}

static int32_t distance(const struct emitter *out, const void *from, const void *to)
{
    intptr_t bytes = (intptr_t)to - (intptr_t)from;

    if (bytes != (int32_t)bytes)
        cannot_rewrite(out->code, out->window->syscall, "it is mapped too far from this library");
    return (int32_t)bytes;
}

static void emit_relative(struct emitter *out, const char *opcode, const void *target)
{
    emit(out, opcode, strlen(opcode));
    int32_t offset = distance(out, out->at + sizeof(offset), target);

    emit(out, &offset, sizeof(offset));
}

static void emit_moved(struct emitter *out, const uint8_t *from, const uint8_t *end)
{
    ZydisDecodedInstruction instruction;

    for (; from < end && decode(out->code, from, &instruction); from += instruction.length) {
        uint8_t *copy = out->at;

        emit(out, from, instruction.length);
        if (addresses_by_rip(&instruction)) {
            int32_t offset = distance(out, copy, from + instruction.raw.disp.value);

            memcpy(copy + instruction.raw.disp.offset, &offset, sizeof(offset));
        }
    }
}

static void build_stub(const struct code *code, const struct window *window, struct stub *stub)
{
    struct emitter out = {code, window, stub->code, stub->code + sizeof(stub->code)};
    bool in_place = window->end == window->syscall;

    stub->site = (char *)window->syscall + SYSCALL_SIZE;
    distance(&out, window->start + JUMP_SIZE, stub);
    emit_moved(&out, window->start, window->syscall);
    emit_relative(&out, "\x48\x8d\x0d",
                  in_place ? window->syscall : out.at + LEA_SIZE + LEA_SIZE + JUMP_SIZE);
    emit_relative(&out, "\x4c\x8d\x1d", stub->site);
    emit_relative(&out, "\xe9", (const void *)intercept);
    if (!in_place) {
        emit_moved(&out, window->syscall, window->end);
        emit_relative(&out, "\xe9", window->end);
    }
}

/* From here on libc must not be called, since the function called could be half rewritten. */
static void install(const struct window *window, const struct stub *stub)
{
    uint32_t offset = (uintptr_t)stub - (uintptr_t)(window->start + JUMP_SIZE);
    volatile uint8_t *at = window->start;

    *at++ = JUMP;
    for (int shift = 0; shift < 32; shift += 8)
        *at++ = (uint8_t)(offset >> shift);
    while (at < window->end)
        *at++ = BREAKPOINT;
}

static long protect(const void *start, const void *end, int protection)
{
    uintptr_t first = (uintptr_t)start & -4096UL;

    return RAW(SYS_mprotect, first, (uintptr_t)end - first, protection);
}

void rewrite(struct code *objects, size_t nr_objects)
{
    struct window windows[MAX_STUBS];
    size_t count = 0;

    for (struct code *code = objects; code < objects + nr_objects; code++) {
        size_t first = count;

        find_windows(code, windows, &count);
        for (size_t i = first; i < count; i++)
            build_stub(code, &windows[i], &stubs[i]);
        if (protect(code->start, code->end, PROT_READ | PROT_WRITE | PROT_EXEC) ||
            protect(stubs, stubs + MAX_STUBS, PROT_READ | PROT_WRITE | PROT_EXEC))
            cannot_rewrite(code, code->start,
                           "a security policy forbids memory that is writable and executable");
    }
    protect(stubs, stubs + MAX_STUBS, PROT_READ | PROT_EXEC);
    for (size_t i = 0; i < count; i++)
        install(&windows[i], &stubs[i]);
    for (const struct code *code = objects; code < objects + nr_objects; code++)
        protect(code->start, code->end, PROT_READ | PROT_EXEC);
}
