/* SPDX-License-Identifier: MIT */
/* What runs once, before the program does. Unlike the runtime, it may call libc. */
#ifndef THREADS_LOADER_H
#define THREADS_LOADER_H

#include <Zydis/Zydis.h>

#include "../runtime/entry.h"
#include "../runtime/report.h"

/* The code of libc or of the dynamic linker. */
struct code {
    const char *name;
    uint8_t *start, *end;
    const uint8_t *unwind_index; /* .eh_frame_hdr */
    /*
     * Bitmaps with a bit for each byte of code: where instructions start, and where jumps lead.
     * They are complete only around `syscall` instructions.
     */
    uint8_t *instructions, *targets;
};

/*
 * A window: the whole instructions that a jump to a stub replaces. They include a `syscall`, or end
 * just before it.
 */
struct window {
    uint8_t *start, *syscall, *end;
};

enum {
    JUMP_SIZE = 5,
    SYSCALL_SIZE = 2
};

static inline bool addresses_by_rip(const ZydisDecodedInstruction *instruction)
{
    return (instruction->attributes & ZYDIS_ATTRIB_IS_RELATIVE) && instruction->raw.disp.size;
}

/* init.c. Jumps out of the constructor, so that the program runs on ordinary threads. */
_Noreturn void stand_down(const char *subject, const char *cause);

/* sites.c */
bool decode(const struct code *code, const uint8_t *at, ZydisDecodedInstruction *instruction);
/* Appends to `windows`, which has room for MAX_STUBS. It gives up if a `syscall` has no window. */
void find_windows(struct code *code, struct window *windows, size_t *count);
_Noreturn void cannot_rewrite(const struct code *code, const uint8_t *at, const char *cause);

/* stubs.c */
/*
 * Routes every system call of these objects through intercept(), or gives up having changed none.
 */
void rewrite(struct code *objects, size_t nr_objects);

/* vdso.c */
void *vdso_symbol(const char *name);

#endif
